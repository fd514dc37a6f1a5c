#include "ops/attention_plan.h"

#include <algorithm>
#include <memory>

#include "ops/blocking/attention_reading.h"

namespace attnkit {
namespace {

Index bytes_between_adjacent_heads(const AttentionProblem& problem) {
  Index bytes = 0;
  for (const View* view : {&problem.k, &problem.v}) {
    const Dims& strides = view->strides;
    if (strides[3] != 1 || strides[1] <= 0 || strides[1] >= strides[2]) return 0;
    bytes = std::max(bytes, bytes_between_heads(*view));
  }
  return bytes;
}

}  // namespace

KeyRanges keys_of(const AttentionProblem& problem, const Sequence& sequence, Range rows) {
  if (rows.empty()) return {};
  const Range first = problem.visible_keys(sequence, rows.begin / problem.group());
  const Range last = problem.visible_keys(sequence, (rows.end - 1) / problem.group());
  return {intersection({first.begin, last.end}, {0, sequence.kv_len}), intersection(first, last)};
}

SequenceShape AttentionPlan::shape_of(const Sequence& sequence) const {
  return {.kv_heads = problem_.kv_heads(),
          .group = problem_.group(),
          .q_len = sequence.q_len,
          .kv_len = sequence.kv_len,
          .keys = keys_of(problem_, sequence, {0, sequence.q_len * problem_.group()}).any,
          .dim = problem_.dim(),
          .v_dim = problem_.v_dim(),
          .v_type = problem_.v.dtype,
          .short_blocks = problem_.precision == Precision::fast && problem_.windowed(),
          .f32_output = problem_.out.dtype == DType::f32,
          .triangular = problem_.triangular()};
}

AttentionPlan::AttentionPlan(const AttentionProblem& problem, const Machine& machine,
                             Entry* entries)
    : problem_(problem),
      machine_(machine),
      entries_(entries, problem.batch()),
      heads_adjoin_(problem.paged() || bytes_between_adjacent_heads(problem) > 0) {
  double work = 0;
  double keys = 0;
  double rows = 0;
  AttentionLoad load = {.dim = problem.dim(),
                        .v_dim = problem.v_dim(),
                        .uneven = problem.windowed(),
                        .fast = problem.precision == Precision::fast};
  Index value_group = 0;
  Index longest_split = 0;
  for (Index b = 0; b < problem.batch(); ++b) {
    const Sequence sequence = problem.sequence(b);
    const SequenceShape shape = shape_of(sequence);
    const SequenceBlocking blocking = block_sequence(shape, machine);
    std::construct_at(&entries_[b], Entry{sequence, blocking});
    const Index panels = ceil_div(shape.rows(), machine_.panel_width);
    work += attention_work(shape);
    keys += product_of(shape.kv_heads, shape.keys.size());
    rows += product_of(shape.kv_heads, shape.rows());
    load.panels += shape.kv_heads * blocking.splits * panels;
    load.tallest = std::max(load.tallest, panels);
    longest_block_ =
        std::max(longest_block_, std::min(blocking.key_block, round_up(shape.kv_len, kDepthUnit)));
    longest_split = std::max(longest_split, std::min(blocking.split_keys, shape.keys.size()));
    most_thin_rows_ = std::max(most_thin_rows_, blocking.thin_rows);
    if (blocking.thin_rows > 0) value_group = std::max(value_group, blocking.value_group);
    any_wide_ = any_wide_ || blocking.wide_rows > 0;
  }
  const double row_bytes = product_of(problem.dim() + problem.v_dim(), size_of(problem.v.dtype));
  from_memory_ = keys * row_bytes > static_cast<double>(machine.caches.last_level);
  prefetches_ = wide_panels_prefetch((keys + rows) * row_bytes, machine);
  schedule_.workers = workers_for(work, machine.threads);
  most_panels_ = std::min(load.tallest, most_panels_per_task(load, schedule_.workers, machine));

  number_tasks();
  if (most_thin_rows_ == 0) return;
  most_heads_ =
      heads_per_task({schedule_.tasks, problem.kv_heads(), bytes_between_adjacent_heads(problem),
                      value_group, most_thin_rows_, problem.dim(), keys, longest_split},
                     schedule_.workers, machine);
  if (most_heads_ > 1) number_tasks();
}

void AttentionPlan::number_tasks() {
  schedule_.tasks = partials_ = 0;
  for (Entry& entry : entries_) {
    const Index rows = entry.sequence.q_len * problem_.group();
    const Index splits = entry.blocking.splits;
    entry.head_blocks = ceil_div(problem_.kv_heads(), heads_together(entry.blocking));
    entry.row_blocks = ceil_div(rows, most_panels_ * machine_.panel_width);
    entry.first_task = schedule_.tasks;
    entry.first_partial = partials_;
    schedule_.tasks += entry.head_blocks * splits * entry.row_blocks;
    if (splits > 1) partials_ += problem_.kv_heads() * splits * rows;
  }
}

AttentionTask AttentionPlan::head(Index batch, Index kv_head) const {
  const Entry& entry = entries_[batch];
  const Index rows = entry.sequence.q_len * problem_.group();
  return {.batch = batch,
          .sequence = entry.sequence,
          .blocking = entry.blocking,
          .kv_head = kv_head,
          .rows = {0, rows},
          .keys = {},
          .first_partial = entry.first_partial + kv_head * entry.blocking.splits * rows};
}

AttentionTask AttentionPlan::task(Index index) const {
  const auto entry = std::ranges::upper_bound(entries_, index, {}, &Entry::first_task) - 1;
  const SequenceBlocking& blocking = entry->blocking;
  const Index row_blocks = entry->row_blocks;
  const Index head_blocks = entry->head_blocks;
  index -= entry->first_task;
  // Neighbouring tasks read neighbouring memory: the heads of one split, or the splits of one head.
  const Index of_keys = index / row_blocks;
  const Index head_block = heads_adjoin_ ? of_keys % head_blocks : of_keys / blocking.splits;
  const Range heads = piece(head_block, heads_together(blocking), problem_.kv_heads());
  AttentionTask task = head(entry - entries_.begin(), heads.begin);
  task.kv_heads = heads.size();

  // Later rows go first: under a causal mask they have the most keys, so short tasks come last.
  const Index block = row_blocks - 1 - index % row_blocks;
  const Index panels = ceil_div(task.rows.end, machine_.panel_width);
  const auto first_row = [&](Index of_block) {
    const Index panel = of_block * (panels / row_blocks) + std::min(of_block, panels % row_blocks);
    return panel * machine_.panel_width - blocking.spare_lanes;
  };
  task.rows = intersection({first_row(block), first_row(block + 1)}, task.rows);
  task.keys = keys_of(problem_, task.sequence, task.rows).any;
  if (blocking.splits > 1) {
    task.split = heads_adjoin_ ? of_keys / head_blocks : of_keys % blocking.splits;
    task.keys = intersection(task.keys, piece(blocking.first_split + task.split,
                                              blocking.split_keys, task.sequence.kv_len));
  }
  return task;
}

}  // namespace attnkit
