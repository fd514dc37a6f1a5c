// What the tiled and the thin GEMM share: the job, one task's block of it, and writing that out.
#pragma once

#include <optional>

#include "ops/blocking/gemm.h"
#include "ops/packed_weights.h"

namespace attnkit {

// out = alpha * left·rightᵀ + beta * out + bias
struct GemmJob {
  View left;                              // [batch..., m, k]
  View right{};                           // [batch..., n, k], unless it is packed
  const PackedWeights* packed = nullptr;  // shared by the whole batch
  MutableView out;
  float alpha = 1;
  float beta = 0;
  std::optional<View> bias{};
  bool bias_by_row = false;

  Index depth() const { return left.shape[-1]; }
};

// A task owns a block of the output, or of each of a few matrices in turn. It sums that in f32 and
// writes each element once.
struct GemmTask {
  GemmTask(const KernelSet& kernels, const GemmJob& job, const GemmPlan& plan, Index number,
           float* bias_storage);
  static Index bias_size(const GemmPlan& plan, Index panel_width) {
    return round_up(std::max(plan.rows, plan.columns), panel_width);
  }

  bool move_to_next_matrix();

  // `sums` holds that part of the output, and is overwritten.
  void write_out(const Matrix& sums, Range part_rows, Range part_columns) const;

  const KernelSet& kernels;
  const GemmJob& job;
  Range matrices;  // the present one, and those to come
  Range rows;
  Range columns;
  View left;
  View right;
  MutableView out;
  float* bias;  // of the task's rows or columns; null if there is none
};

// Calls body(task, scratch) for each matrix of each task.
template <class TaskScratch, class Body>
void run_gemm_tasks(const BackendSetup& setup, const GemmJob& job, const GemmPlan& plan,
                    const Body& body) {
  const Index width = setup.kernels.panel_width;
  setup.executor.run(plan.schedule, bytes_for<TaskScratch>(job, plan, width), Subnormals::keep,
                     [&, width, body](Index number, Arena arena) {
                       const TaskScratch scratch(arena, job, plan, width);
                       GemmTask task(setup.kernels, job, plan, number, scratch.bias);
                       do body(task, scratch);
                       while (task.move_to_next_matrix());
                     });
}

}  // namespace attnkit
