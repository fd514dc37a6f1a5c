#include "ops/thin_gemm.h"

#include <algorithm>
#include <array>

#include "ops/convert.h"
#include "ops/interleaving.h"

namespace attnkit {
namespace {

struct ThinScratch {
  ThinScratch(Arena& arena, const GemmJob& job, const GemmPlan& plan, Index width) {
    const Index depth = round_up(std::min(job.depth(), plan.depth_block), kDepthUnit);
    left = take_matrix(arena, plan.rows, depth, width);
    const bool interleaves_depth = plan.streams > 0 && column_major(job.right);
    interleaved_left = take_matrix(arena, interleaves_depth ? plan.rows : 0, depth, width);
    sums = take_matrix(arena, plan.rows, plan.columns, width);
    spare_sums = take_matrix(arena, plan.rows, plan.columns, width);
    bias = arena.take<float>(GemmTask::bias_size(plan, width));
    right_rows = arena.take<const std::byte*>(column_major(job.right) ? depth : plan.columns);
  }

  Matrix left;
  Matrix interleaved_left;
  Matrix sums;
  Matrix spare_sums;
  float* bias;
  const std::byte** right_rows;
};

// The rows that are prefetched while earlier ones are used. Evenly spaced rows run on past their
// end, where the next block or the next matrix usually lies; `table` then lists them.
Upcoming ahead_in(const Rows& right, Index lead, const std::byte** table) {
  if (lead == 0) return {};
  if (right.table == nullptr) {
    Upcoming rows = right.upcoming(table);
    rows.skip = lead * right.stride;
    return rows;
  }
  if (right.count <= lead) return {};
  return {right.table + lead, right.count - lead, right.length * size_of(right.type)};
}

// Adds a block of depth to the sums. With streams, their columns are in interleaved order.
void dot_block(const GemmTask& task, const GemmPlan& plan, Range depth,
               const ThinScratch& scratch) {
  load_block(task.kernels, task.left, task.rows, depth, scratch.left);
  const Index rows = task.rows.size();
  // The tile reads whole vectors, and a transposing copy leaves anything in the rest of the last.
  const Index padding = round_up(depth.size(), task.kernels.lanes) - depth.size();
  for (Index row = 0; row < rows; ++row) std::fill_n(scratch.left[row] + depth.size(), padding, 0);
  const Rows right = rows_of(task.right, task.columns, depth);
  const Index part_size = plan.dot_depth;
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
  ThinProduct product = {
      .parts = std::span(parts).first(count),
      .right = plan.streams > 0 ? interleave(right, plan.streams, scratch.right_rows) : right,
      .group = rows <= kStreamedDotRows && count > 1 ? kStreams : kDotGroup};
  product.upcoming = ahead_in(product.right, plan.lead, scratch.right_rows);
  task.kernels.dot_rows(product);
}

// The task's sums, for a right operand whose depth runs along its rows.
Matrix dot(const GemmTask& task, const GemmPlan& plan, const ThinScratch& scratch) {
  const Index depth = task.job.depth();
  for (Index block = 0; block < ceil_div(depth, plan.depth_block); ++block) {
    dot_block(task, plan, piece(block, plan.depth_block, depth), scratch);
  }
  if (plan.streams == 0) return scratch.sums;
  for (Index row = 0; row < task.rows.size(); ++row) {
    Interleaving(task.columns.size(), plan.streams).for_each([&](Index place, Index column) {
      scratch.spare_sums[row][column] = scratch.sums[row][place];
    });
  }
  return scratch.spare_sums;
}

// Sums a block of depth alone, or the run of additions would be too long.
void mix_block(const GemmTask& task, const GemmPlan& plan, Index block, const ThinScratch& scratch,
               const Matrix& sums) {
  const Range depth = piece(block, plan.depth_block, task.job.depth());
  const Matrix left = left_operand(task.kernels.f32_rows, pack_source(task.left, task.rows, depth),
                                   scratch.left, nullptr);
  const Rows right = pack_source(task.right, task.columns, depth).rows;
  ThinPart part = {.left = left, .rows = task.rows.size(), .length = right.length, .sums = sums};
  ThinProduct product = {.parts = {&part, 1}, .right = right, .group = plan.mix_group};
  if (plan.prefetches_columns) return task.kernels.mix_long_rows(product);
  if (plan.streams > 0) {
    part.left = scratch.interleaved_left;
    for (Index row = 0; row < part.rows; ++row) {
      Interleaving(depth.size(), plan.streams).for_each([&](Index place, Index step) {
        part.left[row][place] = left[row][step];
      });
    }
    product.right = interleave(right, plan.streams, scratch.right_rows);
  }
  product.upcoming = ahead_in(product.right, plan.lead, scratch.right_rows);
  task.kernels.mix_rows(product);
}

void add_block(const GemmTask& task, const Matrix& block_sums, const Matrix& sums) {
  task.kernels.add_scaled(1, sums, {1}, block_sums.rows(task.rows.size(), task.columns.size()));
}

// The task's sums, for a right operand whose depth runs across its rows.
Matrix mix(const GemmTask& task, const GemmPlan& plan, const ThinScratch& scratch) {
  for (Index block = 0; block < ceil_div(task.job.depth(), plan.depth_block); ++block) {
    mix_block(task, plan, block, scratch, block == 0 ? scratch.sums : scratch.spare_sums);
    if (block > 0) add_block(task, scratch.spare_sums, scratch.sums);
  }
  return scratch.sums;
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
                       mix_block(task, plan, block, scratch, sums_of(task, block));
                     });
  run_gemm_tasks<ThinScratch>(setup, job, plan, [&](const GemmTask& task, const ThinScratch&) {
    for (Index block = 1; block < blocks; ++block)
      add_block(task, sums_of(task, block), sums_of(task, 0));
    task.write_out(sums_of(task, 0), task.rows, task.columns);
  });
}

}  // namespace

void run_thin_gemm(const BackendSetup& setup, const GemmJob& job, const GemmPlan& plan) {
  if (plan.shares_depth) return run_sharing_depth(setup, job, plan);
  run_gemm_tasks<ThinScratch>(
      setup, job, plan, [&](const GemmTask& task, const ThinScratch& scratch) {
        task.write_out((column_major(job.right) ? mix : dot)(task, plan, scratch), task.rows,
                       task.columns);
      });
}

}  // namespace attnkit
