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

// A task owns a block of the output. It sums that in f32 and writes each element once.
struct GemmTask {
  GemmTask(const KernelSet& kernels, const GemmJob& job, const GemmPlan& plan, Index number,
           float* bias_storage);
  static Index bias_size(const GemmPlan& plan, Index panel_width) {
    return round_up(std::max(plan.rows, plan.columns), panel_width);
  }

  // `sums` holds that part of the output, and is overwritten.
  void write_out(const Matrix& sums, Range part_rows, Range part_columns) const;

  const KernelSet& kernels;
  const GemmJob& job;
  Range rows;
  Range columns;
  View left;
  View right;
  MutableView out;
  float* bias;  // of the task's rows or columns; null if there is none
};

}  // namespace attnkit
