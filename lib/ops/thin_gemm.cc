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
  if (plan.from_memory && rows > kMemoryBoundRows && right.count > kDotGroup) {
    product.upcoming = right.slice({kDotGroup, right.count}).upcoming(scratch.upcoming_rows);
  }
  task.kernels.dot_rows(product);
}

// For a right operand whose depth runs across its rows. It sums this block of depth alone.
void mix(const GemmTask& task, const GemmPlan& plan, Range depth, const Matrix& left_copy,
         const Matrix& sums) {
  const ThinPart part = {.left = left_operand(task.kernels, task.left, task.rows, depth, left_copy),
                         .rows = task.rows.size(),
                         .length = task.columns.size(),
                         .sums = sums};
  task.kernels.mix_rows({.parts = {&part, 1},
                         .right = pack_source(task.right, task.columns, depth).rows,
                         .group = plan.from_memory ? kThinStreams : kLargestMixGroup});
}

void add_block(const GemmTask& task, const Matrix& block_sums, const Matrix& sums) {
  task.kernels.add_scaled(1, sums, 1, block_sums.rows(task.rows.size(), task.columns.size()));
}

// Adds the blocks in the order that a single task would, so the bits are the same.
void run_sharing_depth(const BackendSetup& setup, const GemmJob& job, const GemmPlan& plan) {
  const Index width = setup.kernels.panel_width;
  const Index tasks = plan.schedule.tasks;
  const Index blocks = ceil_div(job.depth(), plan.depth_block);
  const Index stride = scratch_stride(job.out.shape[-1], width);
  const Scratch memory = setup.executor.borrow(4 * blocks * plan.rows * stride);
  const auto sums_of = [&](const GemmTask& task, Index block) {
    return Matrix{reinterpret_cast<float*>(memory.data()), stride}.from(block * plan.rows,
                                                                        task.columns.begin);
  };
  const Index bytes = bytes_for<ThinScratch>(job, plan, width);
  setup.executor.run({blocks * tasks, plan.schedule.workers}, bytes, Subnormals::keep,
                     [&](Index number, Arena arena) {
                       const ThinScratch scratch(arena, job, plan, width);
                       const GemmTask task(setup.kernels, job, plan, number % tasks, scratch.bias);
                       const Index block = number / tasks;
                       mix(task, plan, piece(block, plan.depth_block, job.depth()), scratch.left,
                           sums_of(task, block));
                     });
  setup.executor.run(plan.schedule, bytes, Subnormals::keep, [&](Index number, Arena arena) {
    const GemmTask task(setup.kernels, job, plan, number,
                        ThinScratch(arena, job, plan, width).bias);
    for (Index block = 1; block < blocks; ++block)
      add_block(task, sums_of(task, block), sums_of(task, 0));
    task.write_out(sums_of(task, 0), task.columns);
  });
}

}  // namespace

void run_thin_gemm(const BackendSetup& setup, const GemmJob& job, const GemmPlan& plan) {
  if (plan.shares_depth) return run_sharing_depth(setup, job, plan);
  const Index width = setup.kernels.panel_width;
  const auto run_task = [&](Index number, Arena arena) {
    const ThinScratch scratch(arena, job, plan, width);
    const GemmTask task(setup.kernels, job, plan, number, scratch.bias);
    for (Index block = 0; block < ceil_div(job.depth(), plan.depth_block); ++block) {
      const Range depth = piece(block, plan.depth_block, job.depth());
      if (!column_major(task.right)) {
        dot(task, plan, depth, scratch);
        continue;
      }
      // Each block has sums of its own, or the run of additions would be too long.
      mix(task, plan, depth, scratch.left, block == 0 ? scratch.sums : scratch.block_sums);
      if (block > 0) add_block(task, scratch.block_sums, scratch.sums);
    }
    task.write_out(scratch.sums, task.columns);
  };
  setup.executor.run(plan.schedule, bytes_for<ThinScratch>(job, plan, width), Subnormals::keep,
                     run_task);
}

}  // namespace attnkit
