#include "ops/thin_gemm.h"

#include <algorithm>
#include <array>

#include "ops/convert.h"

namespace attnkit {
namespace {

struct ThinScratch {
  ThinScratch(Arena& arena, const GemmJob& job, const GemmPlan& plan, Index width)
      : left(take_matrix(arena, plan.rows,
                         round_up(std::min(job.depth(), plan.depth_block), kDepthUnit), width)),
        sums(take_matrix(arena, plan.rows, plan.columns, width)),
        block_sums(take_matrix(arena, plan.rows, plan.columns, width)),
        bias(arena.take<float>(GemmTask::bias_size(plan, width))),
        upcoming_rows(arena.take<const std::byte*>(plan.columns)) {}

  Matrix left;
  Matrix sums;
  Matrix block_sums;
  float* bias;
  const std::byte** upcoming_rows;
};

// For a right operand whose depth runs along its rows.
void dot(const GemmTask& task, const GemmPlan& plan, Range depth, const ThinScratch& scratch) {
  load_block(task.kernels, task.left, task.rows, depth, scratch.left);
  const Index rows = task.rows.size();
  const Rows right = rows_of(task.right, task.columns, depth);
  const Index part_size = thin_dot_depth(rows);
  std::array<ThinPart, kMostDotParts> parts;
  const Index count = ceil_div(depth.size(), part_size);
  for (Index i = 0; i < count; ++i) {
    const Range steps = piece(i, part_size, depth.size());
    parts[i] = {.left = scratch.left.from(0, steps.begin),
                .rows = rows,
                .skip = steps.begin * size_of(right.type),
                .length = steps.size(),
                .sums = scratch.sums,
                .carry = depth.begin + steps.begin > 0 ? kOnes.data() : nullptr};
  }
  ThinProduct product = {.parts = std::span(parts).first(count),
                         .right = right,
                         .group = rows <= kMemoryBoundRows ? kStreams : kDotGroup};
  if (plan.from_memory && rows > kThinRowsOnePass && right.count > kDotGroup) {
    product.upcoming = right.slice({kDotGroup, right.count}).upcoming(scratch.upcoming_rows);
  }
  task.kernels.dot_rows(product);
}

// Each block of depth has sums of its own, or the run of additions would be too long.
void mix(const GemmTask& task, const GemmPlan& plan, Range depth, const ThinScratch& scratch) {
  const Matrix left = left_operand(task.kernels, task.left, task.rows, depth, scratch.left);
  const ThinPart part = {.left = left,
                         .rows = task.rows.size(),
                         .length = task.columns.size(),
                         .sums = depth.begin == 0 ? scratch.sums : scratch.block_sums};
  task.kernels.mix_rows({.parts = {&part, 1},
                         .right = pack_source(task.right, task.columns, depth).rows,
                         .group = plan.from_memory ? kThinStreams : kLargestMixGroup});
  if (depth.begin == 0) return;
  task.kernels.add_scaled(1, scratch.sums, 1, part.sums.rows(part.rows, part.length));
}

}  // namespace

void run_thin_gemm(const BackendSetup& setup, const GemmJob& job, const GemmPlan& plan) {
  const Index width = setup.kernels.panel_width;
  const auto run_task = [&](Index number, Arena arena) {
    const ThinScratch scratch(arena, job, plan, width);
    const GemmTask task(setup.kernels, job, plan, number, scratch.bias);
    for (Index block = 0; block < ceil_div(job.depth(), plan.depth_block); ++block) {
      const Range depth = piece(block, plan.depth_block, job.depth());

      (column_major(task.right) ? mix : dot)(task, plan, depth, scratch);
    }
    task.write_out(scratch.sums, task.columns);
  };
  setup.executor.run(plan.schedule, bytes_for<ThinScratch>(job, plan, width), Subnormals::keep,
                     run_task);
}

}  // namespace attnkit
