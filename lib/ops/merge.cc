#include "ops/merge.h"

#include "core/cache_lines.h"
#include "core/layout.h"

namespace attnkit {
namespace {

struct ShardScratch {
  ShardScratch(Arena& arena, const MergeProblem& problem, Index rows, Index panel_width)
      : merge(arena, rows, problem.out.shape[-1], panel_width),
        denominators(arena.take<Denominator>(rows * std::ssize(problem.outputs))) {}

  MergeScratch merge;
  Denominator* denominators;
};

// `table` has room for the rows.
template <class Void, class Byte>
BasicRows<Byte> listed_rows(const BasicView<Void>& view, Range rows, Byte** table) {
  const Index length = view.shape[-1];
  BasicRows<Byte> listed = {view.dtype, rows.size(), length, length > 1 ? view.strides[-1] : 1};
  if (length == 0) return listed;
  for_each_item(view, view.rank() - 1, rows, [&](Index i, Byte* row) { table[i] = row; });
  listed.table = table;
  return listed;
}

void prefetch(const View& view, Range rows) {
  if (view.strides[-1] != 1) return;
  const Index bytes = view.shape[-1] * size_of(view.dtype);
  for_each_item(view, view.rank() - 1, rows,
                [&](Index /*i*/, const std::byte* row) { fetch_for_reading(row, bytes); });
}

void merge_shards(const KernelSet& kernels, const MergeProblem& problem, Range rows, Range upcoming,
                  const ShardScratch& scratch) {
  const int axes = problem.out.rank() - 1;
  const Index shards = std::ssize(problem.outputs);
  for (Index shard = 0; shard < shards; ++shard) {
    for_each_item(problem.lses[shard], axes, rows, [&](Index i, const std::byte* lse) {
      scratch.denominators[i * shards + shard] = {*reinterpret_cast<const float*>(lse), 1};
    });
  }
  std::array<const std::byte*, kMostMergedRows> inputs;
  std::array<std::byte*, kMostMergedRows> outputs;
  const auto values_of = [&](Index shard) {
    if (!upcoming.empty()) prefetch(problem.outputs[shard], upcoming);
    return listed_rows(problem.outputs[shard], rows, inputs.data());
  };
  if (!upcoming.empty()) prefetch(problem.out, upcoming);
  merge_rows(kernels, shards, scratch.denominators, values_of, scratch.merge,
             listed_rows(problem.out, rows, outputs.data()));
  if (!problem.lse) return;
  for_each_item(*problem.lse, axes, rows, [&](Index i, std::byte* lse) {
    *reinterpret_cast<float*>(lse) = scratch.merge.totals[i].log();
  });
}

}  // namespace

void run_merge(const BackendSetup& setup, const MergeProblem& problem) {
  const MutableView& out = problem.out;
  const Index rows = row_count(out);
  const Index width = setup.kernels.panel_width;
  const MergePlan plan =
      plan_merge({rows, out.shape[-1], std::ssize(problem.outputs), out.dtype}, machine_of(setup));
  const auto run_task = [&](Index task, Arena arena) {
    const ShardScratch scratch(arena, problem, plan.rows, width);
    for_each_piece(piece(task, plan.task_rows, rows), plan.rows, [&](Range some) {
      const Range upcoming = {some.end, plan.prefetches ? std::min(some.end + plan.rows, rows) : 0};
      merge_shards(setup.kernels, problem, some, upcoming, scratch);
    });
  };
  setup.executor.run(plan.schedule, bytes_for<ShardScratch>(problem, plan.rows, width),
                     Subnormals::flush, run_task);
}

}  // namespace attnkit
