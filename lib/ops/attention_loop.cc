#include "ops/attention_loop.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>

#include "ops/query_rows.h"

namespace attnkit {
namespace {

// Fast arithmetic takes a block only while its typical error in a score stays below this.
constexpr float kFastScoreError = 1.2e-3F;
// Outside these norms, the values' squares leave the range of f32.
constexpr float kFastLeastNorm = 1e-14F;

Index longest_words(const AttentionSetup& setup, Index depth) {
  return std::max(setup.exact.right.words(depth),
                  setup.fast != nullptr ? setup.fast->right.words(depth) : 0);
}

}  // namespace

Partials::Partials(Arena& arena, const AttentionSetup& setup) {
  values.stride = setup.problem.v_dim();
  values.data = arena.take<float>(setup.plan.partials() * values.stride);
  denominators = arena.take<Denominator>(setup.plan.partials());
}

AttentionLoop::PanelStorage::PanelStorage(Arena& arena, const AttentionSetup& setup) {
  const Index width = setup.kernels.panel_width;
  const Index dim = setup.problem.dim();
  lane_values = arena.take<float>(5 * width);
  queries = arena.take<float>(width * round_up(dim, width));
  fast_queries =
      arena.take<float>(setup.fast != nullptr ? width * setup.fast->right.words(dim) : 0);
  sums = arena.take<float>(width * round_up(setup.problem.v_dim(), width));
}

AttentionLoop::AttentionLoop(Arena& arena, const AttentionSetup& setup)
    : setup_(setup),
      problem_(setup.problem),
      kernels_(setup.kernels),
      width_(kernels_.panel_width),
      block_(arena, setup),
      options_(arena, setup),
      panels_(arena.take<Panel>(setup.plan.most_panels()), std::size_t{0}),
      panel_bytes_(bytes_for<PanelStorage>(setup)),
      panel_storage_(arena.take<std::byte>(setup.plan.most_panels() * panel_bytes_)) {
  const Index keys = setup.plan.longest_block();
  scores_ = arena.take<float>(width_ * round_up(keys, width_));
  weights_ = {{arena.take<float>(width_ * longest_words(setup, keys)), width_},
              arena.take<float>(width_)};
  finished_.stride = scratch_stride(problem_.v_dim(), width_);
  finished_.data = arena.take<float>(width_ * finished_.stride);
  ones_ = arena.take<float>(width_);
  factors_ = arena.take<float>(width_);
  input_rows_ = arena.take<const std::byte*>(width_);
  output_rows_ = arena.take<std::byte*>(width_);
  upcoming_rows_ = arena.take<const std::byte*>(2 * keys + 2 * width_);
}

void AttentionLoop::run(const AttentionTask& task, const AttentionTask& following,
                        const Partials& partials) {
  task_ = task;
  following_ = following;
  panels_ = {panels_.data(), static_cast<std::size_t>(ceil_div(task.rows.size(), width_))};
  std::fill_n(ones_, width_, 1.0F);
  // A hidden key's weight is 0, but 0 times NaN or infinity is NaN. That is rare, so the values are
  // screened only on a second go.
  if (!sum_over_keys(false, partials)) sum_over_keys(true, partials);
}

void AttentionLoop::start(Panel& panel, Index index) const {
  Arena arena(panel_storage_ + index * panel_bytes_);
  const PanelStorage storage(arena, setup_);
  const auto lane_values = [&](Index which) { return storage.lane_values + which * width_; };
  std::construct_at(&panel);
  const Index first = task_.rows.begin + index * width_;
  panel.rows = intersection({first, first + width_}, task_.rows);
  panel.keys = keys_of(problem_, task_.sequence, panel.rows);
  panel.wide = first < task_.blocking.wide_rows;
  const auto stride_for = [&](Index length) {
    return panel.wide ? width_ : round_up(length, width_);
  };
  panel.queries = {{storage.queries, stride_for(problem_.dim())}, lane_values(0)};
  panel.fast_queries = {{storage.fast_queries, width_}, lane_values(1)};
  panel.sums = {storage.sums, stride_for(problem_.v_dim())};
  panel.running = {lane_values(2), lane_values(3), lane_values(4)};

  constexpr float kLowest = std::numeric_limits<float>::lowest();
  std::fill_n(panel.running.max, width_, kLowest);
  std::fill_n(panel.running.sum, width_, 0.0F);
  if (problem_.sinks.empty() || task_.split > 0) return;
  for_each_row(problem_, task_, panel.rows, [&](Index i, Index head, Index /*query*/) {
    panel.running.max[i] = std::max(kLowest, problem_.sinks[head]);
    panel.running.sum[i] = std::exp(problem_.sinks[head] - panel.running.max[i]);
  });
}

// Returns false if a hidden value may have spoilt the result.
bool AttentionLoop::sum_over_keys(bool screen, const Partials& partials) {
  for (Index i = 0; i < std::ssize(panels_); ++i) start(panels_[i], i);
  const bool may_be_spoilt = !screen && (problem_.mask || problem_.windowed());
  const Range blocks = task_.blocks();
  for (Index block = blocks.begin; block < blocks.end; ++block) {
    const bool last = block + 1 == blocks.end;
    block_.move_to(task_, task_.needed_keys(block), screen);
    const Upcoming keys =
        last ? block_.upcoming(following_, following_.needed_keys(following_.blocks().begin))
             : block_.upcoming(task_, task_.needed_keys(block + 1));
    for (Index i = 0; i < std::ssize(panels_); ++i) {
      attend(panels_[i], block, upcoming_for(i, block, keys), screen);
      if (!last) continue;
      if (may_be_spoilt && !came_out_finite(panels_[i])) return false;
      finish(panels_[i], partials);
    }
  }
  return true;
}

// A panel's share of the next block's keys, and the queries and outputs that are about to be
// touched.
Upcoming AttentionLoop::upcoming_for(Index panel, Index block, const Upcoming& keys) {
  const Upcoming share = keys.share(panel, std::ssize(panels_));
  if (!panels_[panel].wide) return keys;
  if (problem_.dim() > kLongestPrefetchedRow) return {};
  Upcoming all = {upcoming_rows_, 0, share.bytes};
  const auto add = [&](const AttentionTask& task, Range rows, const View& view) {
    all.count += query_rows(problem_, task, rows, view, upcoming_rows_ + all.count).count;
    all.bytes = std::max(all.bytes, view.shape[3] * size_of(view.dtype));
  };
  const Range blocks = task_.blocks();
  if (panel + 1 < std::ssize(panels_)) {
    if (block == blocks.begin) add(task_, panels_[panel + 1].rows, problem_.q);
  } else if (const Range rows = following_.rows; block + 1 == blocks.end) {
    add(following_, intersection({rows.begin, rows.begin + width_}, rows), problem_.q);
  }
  if (block + 1 == blocks.end) add(task_, panels_[panel].rows, problem_.out);
  std::copy_n(share.rows, share.count, upcoming_rows_ + all.count);
  all.count += share.count;
  return all;
}

void AttentionLoop::attend(Panel& panel, Index block, const Upcoming& upcoming, bool screen) {
  const Visibility visibility = options_.visibility(task_, panel.rows, panel.keys, block_.range());
  if (visibility.keys.empty()) return;
  if (panel.wide) {
    const bool all_open = visibility.open == task_.whole_block(block);
    attend_wide(panel, arithmetic_for(panel, all_open), visibility, upcoming);
  } else {
    attend_thin(panel, visibility, upcoming);
  }
  panel.has_sums = true;
  if (screen) add_visible_spoilt_values(panel, visibility.keys);
}

// A block's values share their scales, so the fast arithmetic is only for blocks with no hidden
// key.
const Arithmetic& AttentionLoop::arithmetic_for(Panel& panel, bool whole_block_is_open) {
  if (setup_.fast == nullptr || !task_.blocking.fast_pays || !whole_block_is_open) {
    return setup_.exact;
  }
  const Arithmetic& fast = *setup_.fast;
  if (panel.fast_norm < 0) {
    panel.fast_norm =
        fast.right.pack(query_rows(problem_, task_, panel.rows, problem_.q, input_rows_),
                        Depth::along_rows, problem_.scale, panel.fast_queries, block_.work());
  }
  const PackedBlock& block = block_.packed(fast);
  const bool safe = fast.error * panel.fast_norm * block.key_norm <= kFastScoreError &&
                    std::isfinite(block.value_norm) && block.value_norm >= kFastLeastNorm;
  return safe ? fast : setup_.exact;
}

void AttentionLoop::pack_queries(Panel& panel) {
  if (panel.has_queries) return;
  const Format& format = panel.wide ? setup_.exact.right : kernels_.f32.left;
  format.pack(query_rows(problem_, task_, panel.rows, problem_.q, input_rows_), Depth::along_rows,
              problem_.scale, panel.queries, block_.work());
  panel.has_queries = true;
}

void AttentionLoop::attend_wide(Panel& panel, const Arithmetic& arithmetic,
                                const Visibility& visibility, const Upcoming& upcoming) {
  const bool exact = &arithmetic == &setup_.exact;
  if (exact) pack_queries(panel);
  const Operand& queries = exact ? panel.queries : panel.fast_queries;
  const PackedBlock& block = block_.packed(arithmetic);
  const Format& left = arithmetic.left;
  const Range keys = {round_down(visibility.keys.begin, left.unit_depth), visibility.keys.end};
  const Index skipped = keys.begin - block_.range().begin;
  const Matrix scores = {scores_, width_};

  const Index parts = std::max<Index>(ceil_div(problem_.dim(), kDepthBlock), 1);
  for (Index part = 0; part < parts; ++part) {
    const Range depth = piece(part, kDepthBlock, problem_.dim());
    const Index word = left.words(depth.begin);
    arithmetic.multiply(
        {.left = {block.keys.words.from(skipped, word), block.keys.scales + skipped},
         .right = {queries.words.from(word, 0), queries.scales},
         .rows = keys.size(),
         .depth = depth.size(),
         .sums = scores,
         .carry = part > 0 ? ones_ : nullptr,
         .upcoming = upcoming.share(part, 2 * parts)});
  }
  options_.apply(task_, {scores, panel.rows, keys, true}, visibility.open);
  (exact ? kernels_.weigh_panel : kernels_.weigh_panel_roughly)(scores_, keys.size(),
                                                                panel.running);

  const bool packs_weights = &arithmetic != &kernels_.f32;
  if (packs_weights) {
    arithmetic.right.pack(scores.rows(keys.size(), width_), Depth::across_rows, 1, weights_,
                          block_.work());
  }
  arithmetic.multiply(
      {.left = {block.values.words.from(0, left.words(skipped)), block.values.scales},
       .right = packs_weights ? weights_ : Operand{scores},
       .rows = problem_.v_dim(),
       .depth = keys.size(),
       .sums = panel.sums,
       .carry = panel.has_sums ? panel.running.carry : nullptr,
       .upcoming = upcoming.share(1, 2)});
}

void AttentionLoop::attend_thin(Panel& panel, const Visibility& visibility,
                                const Upcoming& upcoming) {
  pack_queries(panel);
  const Range keys = visibility.keys;
  const ThinBlock block = block_.thin(keys, upcoming);
  const Matrix scores = {scores_, round_up(keys.size(), width_)};
  const Index rows = panel.rows.size();

  const bool reads_first = &panel == panels_.data();

  kernels_.dot_rows({.left = panel.queries.words,
                     .rows = rows,
                     .right = block.keys,
                     .sums = scores,
                     .upcoming = reads_first ? block.during_keys : Upcoming()});
  options_.apply(task_, {scores, panel.rows, keys, false}, visibility.open);
  kernels_.weigh_rows({scores.rows(rows, keys.size()), scores, panel.running});
  kernels_.mix_rows({.left = scores,
                     .rows = rows,
                     .right = block.values,
                     .sums = panel.sums,
                     .carry = panel.has_sums ? panel.running.carry : nullptr,
                     .upcoming = reads_first ? block.during_values : Upcoming(),
                     .group = thin_value_group(problem_.v.dtype)});
}

// Screening took these out for every row; the rows that see them get them back.
void AttentionLoop::add_visible_spoilt_values(const Panel& panel, Range keys) const {
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  for (Index key = keys.begin; key < keys.end; ++key) {
    if (!block_.spoilt(key)) continue;
    const Index in_block = key - block_.range().begin;
    kernels_.widen(block_.unscreened_values().slice({in_block, in_block + 1}), finished_);
    const float* values = finished_.data;
    for_each_row(problem_, task_, panel.rows, [&](Index i, Index head, Index query) {
      if (!problem_.visible_keys(task_.sequence, query).contains(key)) return;
      if (problem_.mask_value(task_.batch, head, query, key) == kHidden) return;
      for (Index d = 0; d < problem_.v_dim(); ++d) {
        if (!std::isfinite(values[d]))
          (panel.wide ? panel.sums[d][i] : panel.sums[i][d]) += values[d];
      }
    });
  }
}

bool AttentionLoop::came_out_finite(const Panel& panel) const {
  if (!panel.has_sums) return true;
  if (panel.wide) return kernels_.all_finite(panel.sums.data, problem_.v_dim() * width_);
  for (Index row = 0; row < panel.rows.size(); ++row) {
    if (!kernels_.all_finite(panel.sums[row], problem_.v_dim())) return false;
  }
  return true;
}

void AttentionLoop::finish(const Panel& panel, const Partials& partials) const {
  const Index rows = panel.rows.size();
  const Index v_dim = problem_.v_dim();
  const Matrix sums = panel.has_sums && !panel.wide ? panel.sums : finished_;
  if (!panel.has_sums) {
    std::fill_n(finished_.data, rows * finished_.stride, 0.0F);
  } else if (panel.wide) {
    kernels_.transpose(panel.sums.rows(v_dim, rows), v_dim, finished_);
  }
  const auto denominator = [&](Index i) {
    return Denominator{panel.running.max[i], panel.running.sum[i]};
  };

  if (const Index splits = task_.blocking.splits; splits > 1) {
    for (Index i = 0; i < rows; ++i) {
      const Index partial = task_.first_partial + (panel.rows.begin + i) * splits + task_.split;
      std::copy_n(sums[i], v_dim, partials.values[partial]);
      partials.denominators[partial] = denominator(i);
    }
    return;
  }
  for (Index i = 0; i < rows; ++i) factors_[i] = denominator(i).reciprocal();
  kernels_.store(sums, {.row_factors = factors_},
                 query_rows(problem_, task_, panel.rows, problem_.out, output_rows_));
  if (!problem_.lse) return;
  for_each_row(problem_, task_, panel.rows, [&](Index i, Index head, Index query) {
    store_lse(problem_, task_, head, query, denominator(i));
  });
}

void store_lse(const AttentionProblem& problem, const AttentionTask& task, Index head, Index query,
               Denominator denominator) {
  if (!problem.lse) return;
  store_element(
      AttentionProblem::row_of(*problem.lse, task.batch, head, task.sequence.q_begin + query),
      DType::f32, denominator.log());
}

}  // namespace attnkit
