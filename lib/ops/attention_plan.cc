#include "ops/attention_plan.h"

#include <algorithm>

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
          .short_blocks = problem_.precision == Precision::fast && problem_.windowed(),
          .f32_output = problem_.out.dtype == DType::f32};
}

AttentionPlan::AttentionPlan(const AttentionProblem& problem, const Machine& machine, Start* starts)
    : problem_(problem), machine_(machine), starts_(starts) {
  double work = 0;
  AttentionLoad load = {0, problem.dim(), problem.v_dim(), problem.windowed(),
                        problem.precision == Precision::fast};
  Index tallest = 1;
  for (Index b = 0; b < problem.batch(); ++b) {
    const SequenceShape shape = shape_of(problem.sequence(b));
    const SequenceBlocking blocking = blocking_of(shape);
    const Index panels = ceil_div(shape.rows(), machine_.panel_width);
    work += attention_work(shape);
    load.panels += shape.kv_heads * blocking.splits * panels;
    tallest = std::max(tallest, panels);
    longest_block_ =
        std::max(longest_block_, std::min(blocking.key_block, round_up(shape.kv_len, kDepthUnit)));
    most_thin_rows_ = std::max(most_thin_rows_, blocking.thin_rows);
    any_wide_ = any_wide_ || blocking.wide_rows > 0;
  }
  workers_ = workers_for(work, machine.threads);
  most_panels_ = std::min(tallest, most_panels_per_task(load, workers_, machine));

  number_tasks();
  if (most_thin_rows_ == 0) return;
  most_heads_ =
      heads_per_task({schedule().tasks, problem.kv_heads(), bytes_between_adjacent_heads(problem),
                      thin_value_group(most_thin_rows_, problem.v_dim(), problem.v.dtype)},
                     workers_, machine);
  if (most_heads_ > 1) number_tasks();
}

void AttentionPlan::number_tasks() {
  starts_[0] = {};
  for (Index b = 0; b < problem_.batch(); ++b) {
    const SequenceShape shape = shape_of(problem_.sequence(b));
    const SequenceBlocking blocking = blocking_of(shape);
    const Index splits = blocking.splits;
    const Index head_blocks = ceil_div(shape.kv_heads, heads_together(blocking));
    const Index row_blocks = ceil_div(shape.rows(), most_panels_ * machine_.panel_width);
    starts_[b + 1] = {
        starts_[b].task + head_blocks * splits * row_blocks,
        starts_[b].partial + (splits > 1 ? shape.kv_heads * splits * shape.rows() : 0)};
  }
}

AttentionTask AttentionPlan::head(Index batch, Index kv_head) const {
  AttentionTask task = {.batch = batch,
                        .sequence = problem_.sequence(batch),
                        .blocking = {},
                        .kv_head = kv_head,
                        .rows = {},
                        .keys = {}};
  const SequenceShape shape = shape_of(task.sequence);
  task.blocking = blocking_of(shape);
  task.rows = {0, shape.rows()};
  task.first_partial = starts_[batch].partial + kv_head * task.blocking.splits * shape.rows();
  return task;
}

AttentionTask AttentionPlan::task(Index index) const {
  const Start* after =
      std::ranges::upper_bound(starts_, starts_ + problem_.batch() + 1, index, {}, &Start::task);
  const Index batch = after - starts_ - 1;
  AttentionTask task = head(batch, 0);
  const SequenceBlocking& blocking = task.blocking;
  const Index together = heads_together(blocking);
  const Index head_blocks = ceil_div(problem_.kv_heads(), together);
  const Index row_blocks = (after->task - starts_[batch].task) / (blocking.splits * head_blocks);
  index -= starts_[batch].task;
  // The heads of one split are neighbours, as their keys often are in memory.
  const Range heads = piece(index / row_blocks % head_blocks, together, problem_.kv_heads());
  task.kv_head = heads.begin;
  task.first_partial += heads.begin * blocking.splits * task.rows.end;
  task.kv_heads = heads.size();

  // Later rows go first: under a causal mask they have the most keys, so short tasks come last.
  const Index block = row_blocks - 1 - index % row_blocks;
  const Index panels = ceil_div(task.rows.end, machine_.panel_width);
  const auto first_row = [&](Index of_block) {
    const Index panel = of_block * (panels / row_blocks) + std::min(of_block, panels % row_blocks);
    return panel * machine_.panel_width;
  };
  task.rows = intersection({first_row(block), first_row(block + 1)}, task.rows);
  task.keys = keys_of(problem_, task.sequence, task.rows).any;
  if (blocking.splits > 1) {
    task.split = index / (row_blocks * head_blocks);
    task.keys = intersection(task.keys, piece(blocking.first_split + task.split,
                                              blocking.split_keys, task.sequence.kv_len));
  }
  return task;
}

}  // namespace attnkit
