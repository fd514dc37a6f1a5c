#include "ops/gemm_task.h"

#include "core/layout.h"

namespace attnkit {

GemmTask::GemmTask(const KernelSet& kernels, const GemmJob& job, const GemmPlan& plan, Index number,
                   float* bias_storage)
    : kernels(kernels),
      job(job),
      matrices(piece(number / (plan.row_blocks * plan.column_blocks), plan.matrices,
                     leading_count(job.out.shape, job.out.rank() - 2))),
      rows(piece(number / plan.column_blocks % plan.row_blocks, plan.rows, job.out.shape[-2])),
      columns(piece(number % plan.column_blocks, plan.columns, job.out.shape[-1])),
      bias(job.bias ? bias_storage : nullptr) {
  left = matrix_at(job.left, matrices.begin);
  if (job.packed == nullptr) right = matrix_at(job.right, matrices.begin);
  out = matrix_at(job.out, matrices.begin);
  if (!job.bias) return;
  kernels.widen(rows_of(with_axis(*job.bias, 0), {0, 1}, job.bias_by_row ? rows : columns),
                {bias, 0});
}

bool GemmTask::move_to_next_matrix() {
  if (++matrices.begin == matrices.end) return false;
  left.data = matrix_address(job.left, matrices.begin);
  if (job.packed == nullptr) right.data = matrix_address(job.right, matrices.begin);
  out.data = matrix_address(job.out, matrices.begin);
  return true;
}

void GemmTask::write_out(const Matrix& sums, Range part_rows, Range part_columns) const {
  if (job.alpha != 1 || job.beta != 0) {
    kernels.add_scaled(job.alpha, sums, {job.beta}, rows_of(View(out), part_rows, part_columns));
  }
  Affine affine;
  if (bias != nullptr && job.bias_by_row) {
    affine.row_offsets = bias + (part_rows.begin - rows.begin);
  } else if (bias != nullptr) {
    affine.column_offsets = bias + (part_columns.begin - columns.begin);
  }
  kernels.store(sums, affine, rows_of(out, part_rows, part_columns));
}

}  // namespace attnkit
