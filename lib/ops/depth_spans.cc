#include "ops/depth_spans.h"

#include "core/layout.h"

namespace attnkit {
namespace {

struct BiasScratch {
  BiasScratch(Arena& arena, const GemmJob& /*job*/, const GemmPlan& plan, Index width)
      : bias(arena.take<float>(GemmTask::bias_size(plan, width))) {}
  float* bias;
};

// [vectors, depth] as [spans, vectors, depth of one].
View as_batch(const View& operand, DepthSpans spans) {
  const Index step = operand.strides[-1];
  return {operand.data,
          operand.dtype,
          {spans.count, operand.shape[-2], spans.depth},
          {spans.depth * step, operand.strides[-2], step}};
}

// Adds them in order, into the first.
void write_sum(const BackendSetup& setup, const GemmJob& job, const MutableView& partials) {
  const GemmPlan plan =
      plan_sum_of_spans(partials.shape[0], partials.shape[1], partials.shape[2], machine_of(setup));
  run_gemm_tasks<BiasScratch>(setup, job, plan, [&](const GemmTask& task, const BiasScratch&) {
    const auto sums_of = [&](Index span) {
      const Matrix all = {reinterpret_cast<float*>(matrix_address(partials, span)),
                          partials.strides[1]};
      return all.from(task.rows.begin, 0);
    };
    for (Index span = 1; span < partials.shape[0]; ++span) {
      setup.kernels.add_scaled(1, sums_of(0), {1},
                               sums_of(span).rows(task.rows.size(), task.columns.size()));
    }
    task.write_out(sums_of(0), task.rows, task.columns);
  });
}

}  // namespace

void run_in_spans(const BackendSetup& setup, const GemmJob& job, DepthSpans spans,
                  void (*multiply)(const BackendSetup&, const GemmJob&)) {
  const Range rest = {spans.count * spans.depth, job.depth()};
  const Index count = spans.count + (rest.empty() ? 0 : 1);
  const Index rows = job.out.shape[-2];
  const Index columns = job.out.shape[-1];
  const Index stride = scratch_stride(columns, setup.kernels.panel_width);
  const Scratch memory = setup.executor.borrow(4 * count * rows * stride);
  const MutableView partials(memory.data(), DType::f32, {count, rows, columns},
                             {rows * stride, stride, 1});

  multiply(setup, {.left = as_batch(job.left, spans),
                   .right = as_batch(job.right, spans),
                   .out = sliced(partials, 0, {0, spans.count})});
  if (!rest.empty()) {
    multiply(setup, {.left = sliced(matrix_at(job.left, 0), 1, rest),
                     .right = sliced(matrix_at(job.right, 0), 1, rest),
                     .out = matrix_at(partials, spans.count)});
  }
  write_sum(setup, job, partials);
}

}  // namespace attnkit
