#include "ops/key_block.h"

#include <algorithm>
#include <cmath>

#include "ops/convert.h"
#include "ops/interleaving.h"

namespace attnkit {
namespace {

Operand take_left_operand(Arena& arena, const Format& format, Index rows, Index depth,
                          Index width) {
  return {take_matrix(arena, round_up(rows, 32), format.words(depth), width),
          arena.take<float>(round_up(rows, width))};
}

Index bytes_of_row(const Rows& rows) { return rows.length * size_of(rows.type); }

// Of one token, in `heads` neighbouring heads.
Index bytes_across(const View& view, Index heads) {
  return (heads - 1) * bytes_between_heads(view) + view.shape[3] * size_of(view.dtype);
}

Index bytes_of_token(const AttentionProblem& problem, Index heads) {
  return std::max(bytes_across(problem.k, heads), bytes_across(problem.v, heads));
}

}  // namespace

KeyBlock::KeyBlock(Arena& arena, const AttentionSetup& setup)
    : setup_(setup), thin_order_(arena, setup.plan.longest_block()) {
  const AttentionProblem& problem = setup.problem;
  const Index keys = setup.plan.longest_block();
  const Index width = setup.kernels.panel_width;
  for (auto& table : tables_) table = arena.take<const std::byte*>(keys);
  upcoming_ = arena.take<const std::byte*>(2 * keys);
  const auto take_packed = [&](const Format& format) {
    const Operand packed_keys = take_left_operand(arena, format, keys, problem.dim(), width);
    const Operand packed_values = take_left_operand(arena, format, problem.v_dim(), keys, width);
    return PackedBlock{packed_keys, packed_values, false, packed_keys.words, packed_values.words};
  };
  if (setup.plan.any_wide()) exact_ = take_packed(setup.exact.left);
  if (setup.fast != nullptr) fast_ = take_packed(setup.fast->left);
  const bool needs_work = setup.fast != nullptr || &setup.exact != &setup.kernels.f32;
  work_ =
      arena.take<float>(needs_work ? Format::work_size(std::max(keys, problem.dim()), width) : 0);
  key_copy_ = take_matrix(arena, problem.k.strides[3] != 1 ? keys : 0, problem.dim(), width);
  value_copy_ = take_matrix(arena, keys, problem.v_dim(), width);
  spoilt_ = arena.take<bool>(keys);
}

Rows KeyBlock::locate(const View& view, const AttentionTask& task, Range keys, int table) const {
  const AttentionProblem& problem = setup_.problem;
  if (keys.empty()) return {};
  const std::byte* first_row =
      problem.key_row(view, task.batch, task.sequence, task.kv_head, keys.begin);
  Rows rows = {view.dtype,      keys.size(), view.shape[3],
               view.strides[3], first_row,   view.strides[2] * size_of(view.dtype)};
  if (!problem.paged()) return rows;
  const std::byte** const entries = tables_[table];
  rows.table = entries;
  const Index page_size = view.shape[2];
  const Index page_stride = view.strides[0] * size_of(view.dtype);
  const std::byte* const head = AttentionProblem::row_of(view, 0, task.kv_head, 0);
  const std::int32_t* page =
      &problem.block_table[task.batch * problem.table_width + keys.begin / page_size];
  for (Index done = 0, slot = keys.begin % page_size; done < rows.count; ++page, slot = 0) {
    const std::byte* first = head + *page * page_stride + slot * rows.stride;
    const Index run = std::min(page_size - slot, rows.count - done);
    for (Index i = 0; i < run; ++i) entries[done + i] = first + i * rows.stride;
    done += run;
  }
  return rows;
}

Rows KeyBlock::widened(const Rows& rows, const Matrix& copy) const {
  load_rows(setup_.kernels, rows, copy);
  return copy.rows(rows.count, rows.length);
}

// Every head finds a block in the same pages.
void KeyBlock::locate_block(const AttentionTask& task, Range keys) {
  const AttentionProblem& problem = setup_.problem;
  if (problem.paged() && task.batch == located_.batch && keys == range_) {
    located_.keys.skip += (task.kv_head - located_.kv_head) * bytes_between_heads(problem.k);
    located_.values.skip += (task.kv_head - located_.kv_head) * bytes_between_heads(problem.v);
    located_.kv_head = task.kv_head;
    return;
  }
  range_ = keys;
  located_ = {task.batch, task.kv_head, locate(problem.k, task, keys, 0),
              locate(problem.v, task, keys, 1)};
  if (problem.paged()) thin_order_.forget();
}

void KeyBlock::move_to(const AttentionTask& task, Range keys, bool screen) {
  locate_block(task, keys);
  task_rows_ = task.rows.size();
  exact_.ready = fast_.ready = false;
  keys_ = located_.keys;
  values_ = located_.values;
  if (keys_.step != 1) keys_ = widened(keys_, key_copy_);
  if (values_.step != 1 || screen) values_ = widened(values_, value_copy_);
  if (screen) screen_values();
  if (setup_.thin_in_bf16 && values_.type != DType::bf16) {
    values_ = narrow_in_place(setup_.kernels, value_copy_, values_.count, values_.length);
  }
}

ThinReading KeyBlock::reading_of(Index heads, const SequenceBlocking& blocking) const {
  const AttentionProblem& problem = setup_.problem;
  const Index bytes = bytes_of_token(problem, heads);
  return plan_reading({.heads = heads,
                       .bytes = bytes,
                       .gapless = !problem.paged() && bytes >= std::abs(keys_.stride),
                       .type = problem.v.dtype,
                       .in_pairs = setup_.thin_in_bf16,
                       .from_memory = setup_.plan.from_memory()},
                      blocking, setup_.plan.machine());
}

// Thin products prefetch for themselves, and need only a start.
Upcoming KeyBlock::first_keys(const AttentionTask& task, Range keys) {
  const View& k = setup_.problem.k;
  if (keys.empty() || k.strides[3] != 1) return {};
  const Index bytes = bytes_across(k, task.kv_heads);
  const Index count = std::min(reading_of(task.kv_heads, task.blocking).key_lead, keys.size());
  const Interleaving order(keys.size(), kStreams);
  if (!setup_.problem.paged()) {
    order.list(locate(k, task, keys, 2), count, upcoming_);
    return {upcoming_, count, bytes};
  }
  for (Index i = 0; i < count; ++i) {
    upcoming_[i] = setup_.problem.key_row(k, task.batch, task.sequence, task.kv_head,
                                          keys.begin + order.row_at(i));
  }
  return {upcoming_, count, bytes};
}

Upcoming KeyBlock::upcoming(const AttentionTask& task, Range keys) {
  if (task.blocking.wide_rows == 0) return first_keys(task, keys);
  if (!setup_.plan.prefetches()) return {};
  const Rows k = locate(setup_.problem.k, task, keys, 2);
  const Rows v = locate(setup_.problem.v, task, keys, 3);
  if (k.step != 1 || v.step != 1) return {};
  interleave(k, kStreams, upcoming_);
  interleave(v, kStreams, upcoming_ + k.count);
  return {upcoming_, 2 * k.count, std::max(bytes_of_row(k), bytes_of_row(v))};
}

// Each product prefetches a few rows ahead of itself, and so runs on into the operand of the next.
ThinBlock KeyBlock::thin(Range heads, Range keys, const SequenceBlocking& blocking,
                         const Upcoming& next_block) {
  const AttentionProblem& problem = setup_.problem;
  const auto needed = [&](Rows all, const View& view) {
    all.skip += heads.begin * bytes_between_heads(view);
    return all.slice({keys.begin - range_.begin, keys.end - range_.begin});
  };
  thin_order_.move_to(needed(keys_, problem.k), needed(values_, problem.v));
  const ThinReading reading = reading_of(heads.size(), blocking);
  ThinBlock block = {{.right = thin_order_.keys(), .group = reading.key_group},
                     {.right = thin_order_.values(), .group = reading.value_group},
                     thin_order_.skip()};
  if (reading.key_lead == 0) return block;

  const Index bytes = bytes_of_token(problem, heads.size());
  const Index count = keys.size();
  const Index key_lead = std::min(reading.key_lead, count);
  const Index value_lead = std::min(reading.value_lead, count);
  const Index beyond = std::min(key_lead, next_block.count);
  thin_order_.append({next_block.rows, static_cast<std::size_t>(beyond)});
  block.keys.upcoming = thin_order_.upcoming({key_lead, count + value_lead}, bytes);
  block.values.upcoming = thin_order_.upcoming({count + value_lead, 2 * count + beyond}, bytes);
  return block;
}

void KeyBlock::screen_values() {
  for (Index key = 0; key < values_.count; ++key) {
    float* row = value_copy_[key];
    spoilt_[key] = !setup_.kernels.all_finite(row, values_.length);
    if (!spoilt_[key]) continue;
    std::replace_if(
        row, row + values_.length, [](float value) { return !std::isfinite(value); }, 0);
  }
}

const PackedBlock& KeyBlock::packed(const Arithmetic& arithmetic) {
  PackedBlock& block = &arithmetic == setup_.fast ? fast_ : exact_;
  if (block.ready) return block;
  const Machine& machine = setup_.plan.machine();
  const auto in_place = as_left_operand(arithmetic.left, keys_, key_aliasing(keys_));
  block.keys.words = in_place.value_or(block.key_storage);
  if (!in_place)
    block.key_norm = arithmetic.left.pack(keys_, Depth::along_rows, 1, block.keys, work_);

  block.values_by_columns =
      arithmetic.has_column_tiles && reads_values_in_place(values_, task_rows_, machine);
  block.values.words = block.values_by_columns ? as_matrix(values_) : block.value_storage;
  if (!block.values_by_columns)
    block.value_norm = arithmetic.left.pack(values_, Depth::across_rows, 1, block.values, work_);
  block.ready = true;
  return block;
}

}  // namespace attnkit
