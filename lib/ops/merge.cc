#include "ops/merge.h"

#include "core/layout.h"
#include "ops/blocking/machine.h"

namespace attnkit {

void run_merge(const BackendSetup& setup, const MergeProblem& problem) {
  constexpr Index kRowsPerTask = 64;
  const MutableView& out = problem.out;
  const int axes = out.rank() - 1;
  const Index rows = row_count(out);
  const Index length = out.shape[-1];
  const Index shards = std::ssize(problem.outputs);
  const Index padded = round_up(length, setup.kernels.panel_width);

  const auto run_task = [&](Index task, Arena arena) {
    auto* sums = arena.take<float>(padded);
    const Range range = piece(task, kRowsPerTask, rows);
    for (Index row = range.begin; row < range.end; ++row) {
      const auto part = [&](Index shard) {
        const View& lses = problem.lses[shard];
        const View& values = problem.outputs[shard];
        return Part{{load_element(lses.address(leading_offset(lses, axes, row)), DType::f32), 1},
                    {values.dtype, 1, length, length > 1 ? values.strides[-1] : 1,
                     length > 0 ? row_address(values, row) : nullptr}};
      };
      const Denominator total =
          merge_row(setup.kernels, shards, part, sums,
                    {out.dtype, 1, length, out.strides[-1], row_address(out, row)});
      if (const auto& lse = problem.lse) {
        store_element(lse->address(leading_offset(*lse, axes, row)), DType::f32, total.log());
      }
    }
  };
  const double work = 16 * static_cast<double>(rows * (length + 64)) * static_cast<double>(shards);
  setup.executor.run({ceil_div(rows, kRowsPerTask), workers_for(work, setup.executor.threads())},
                     4 * padded, Subnormals::flush, run_task);
}

}  // namespace attnkit
