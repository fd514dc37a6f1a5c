// Turns gemm and Linear into jobs, and picks the loop for each.
#include "ops/gemm.h"

#include <algorithm>

#include "core/layout.h"
#include "ops/convert.h"
#include "ops/depth_spans.h"
#include "ops/thin_gemm.h"
#include "ops/tiled_gemm.h"

namespace attnkit {
namespace {

const Arithmetic& arithmetic_for(const KernelSet& kernels, const GemmJob& job) {
  if (job.packed != nullptr) return job.packed->arithmetic_for(job.left.dtype);
  const bool both_bf16 = job.left.dtype == DType::bf16 && job.right.dtype == DType::bf16;
  return both_bf16 && kernels.has_bf16() ? kernels.bf16 : kernels.f32;
}

RightLayout layout_of(const GemmJob& job) {
  if (job.packed != nullptr) return RightLayout::packed;
  if (column_major(job.right)) return RightLayout::across;
  return job.right.strides[-1] == 1 ? RightLayout::along : RightLayout::scattered;
}

Index f32_stride_of(const View& operand) {
  const bool applies = column_major(operand) && operand.dtype == DType::f32;
  return applies ? 4 * std::abs(operand.strides[-1]) : 0;
}

GemmShape shape_of(const KernelSet& kernels, const GemmJob& job) {
  const Arithmetic& arithmetic = arithmetic_for(kernels, job);
  const bool out_in_pairs = job.out.dtype == DType::bf16 && job.out.shape[-1] % 2 == 0;
  return {
      .batch = leading_count(job.out.shape, job.out.rank() - 2),
      .m = job.out.shape[-2],
      .n = job.out.shape[-1],
      .k = job.depth(),
      .right = layout_of(job),
      .in_bf16 = &arithmetic == &kernels.bf16,
      .f32_stride = job.packed == nullptr ? f32_stride_of(job.right) : 0,
      .left_by_columns = column_major(job.left),
      .left_f32_stride = f32_stride_of(job.left),
      .out_suits_tiles = job.out.dtype == DType::f32 || (out_in_pairs && arithmetic.writes_bf16)};
}

void run_job(const BackendSetup& setup, const GemmJob& job, const GemmShape& shape) {
  const GemmPlan plan = plan_gemm(shape, machine_of(setup));
  if (plan.thin) return run_thin_gemm(setup, job, plan);
  run_tiled_gemm(setup, job, plan, arithmetic_for(setup.kernels, job));
}

void run_unpacked(const BackendSetup& setup, const GemmJob& job, const GemmShape& shape) {
  const DepthSpans spans = spans_for(shape);
  if (spans.count == 1) return run_job(setup, job, shape);
  run_in_spans(setup, job, spans, [](const BackendSetup& same, const GemmJob& part) {
    run_job(same, part, shape_of(same.kernels, part));
  });
}

void transpose(GemmJob& job) {
  std::swap(job.left, job.right);
  job.out = job.out.transposed();
  job.bias_by_row = !job.bias_by_row;
}

// A batch that shares its right operand is one tall matrix, if its strides allow.
bool join_batch(GemmJob& job) {
  const View left = with_joined_rows(job.left);
  const MutableView out = with_joined_rows(job.out);
  if (left.rank() != 2 || out.rank() != 2) return false;
  job.left = left;
  job.out = out;
  return true;
}

}  // namespace

void run_gemm(const BackendSetup& setup, const GemmProblem& problem) {
  GemmJob job = {.left = problem.a,
                 .right = problem.b.transposed(),
                 .out = problem.out,
                 .alpha = problem.alpha,
                 .beta = problem.beta,
                 .bias = problem.bias};
  const Dims& strides = job.right.strides;
  const bool shared =
      std::all_of(strides.begin(), strides.end() - 2, [](Index s) { return s == 0; });
  if (shared && join_batch(job)) job.right = matrix_at(job.right, 0);

  // The transposed product serves an output that is stored by columns, and one of few columns.
  if (column_major(job.out)) transpose(job);
  const GemmShape shape = shape_of(setup.kernels, job);
  if (!has_too_few_columns(shape, machine_of(setup))) return run_unpacked(setup, job, shape);
  transpose(job);
  run_unpacked(setup, job, shape_of(setup.kernels, job));
}

TiledLinear::TiledLinear(const BackendSetup& setup, const LinearWeights& weights)
    : setup_(setup), weights_(setup, weights.weight) {
  if (!weights.bias) return;
  bias_ = Buffer(4 * weights.bias->shape[0]);
  convert(setup.kernels, *weights.bias, {bias_.data(), DType::f32, weights.bias->shape});
}

void TiledLinear::run(const View& x, const MutableView& out) const {
  GemmJob job = {
      .left = x, .packed = &weights_, .out = out, .alpha = x.shape[-1] > 0 ? 1.0F : 0.0F};
  if (bias_.size() > 0) job.bias = View(bias_.data(), DType::f32, {out.shape[-1]});
  join_batch(job);
  run_job(setup_, job, shape_of(setup_.kernels, job));
}

}  // namespace attnkit
