#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "core/layout.h"
#include "onednn/operations.h"
#include "onednn/tensors.h"

namespace attnkit::onednn {
namespace {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

// oneDNN turns a row of only -inf into NaN. Given NaN or +inf it leaves NaN in that place alone,
// and a probability of zero elsewhere. So a row that starts with more than zero is sound.
void mend_row(std::span<const float> x, std::span<float> out, bool log) {
  const float zero = log ? kMinusInfinity : 0;
  if (out[0] > zero || std::ranges::none_of(out, [](float y) { return std::isnan(y); })) return;
  const bool empty = std::ranges::all_of(x, [](float value) { return value == kMinusInfinity; });
  std::ranges::fill(out, empty ? zero : std::numeric_limits<float>::quiet_NaN());
}

bool is_row_major_f32(const View& view) { return view.dtype == DType::f32 && is_row_major(view); }

}  // namespace

void bare_softmax(Runtime& runtime, const SoftmaxProblem& problem) {
  const Dims shape{row_count(problem.x), problem.x.shape[-1]};
  const View x(problem.x.data, DType::f32, shape);
  const View out(problem.out.data, DType::f32, shape);
  const Primitive primitive = runtime.softmaxes.find({shape[0], shape[1], Index{problem.log}}, [&] {
    return Primitive(dnnl::softmax_forward::primitive_desc(
        runtime.engine, dnnl::prop_kind::forward_inference,
        problem.log ? dnnl::algorithm::softmax_log : dnnl::algorithm::softmax_accurate, describe(x),
        describe(out), 1, primitive_attributes()));
  });
  runtime.execute(primitive,
                  {{DNNL_ARG_SRC, runtime.memory_of(x)}, {DNNL_ARG_DST, runtime.memory_of(out)}});
}

void softmax(Runtime& runtime, const SoftmaxProblem& problem) {
  require_small({problem.x});
  Scratch scratch(runtime);
  const View x =
      is_row_major_f32(problem.x) ? problem.x : View(scratch.copy_of(problem.x, DType::f32));
  const bool direct = is_row_major_f32(problem.out) && problem.out.data != x.data;
  const MutableView out = direct ? problem.out : scratch.tensor(DType::f32, x.shape);
  bare_softmax(runtime, {x, out, problem.log});

  const Index rows = row_count(x);
  const auto width = static_cast<std::size_t>(x.shape[-1]);
#pragma omp parallel for if (rows > 256)
  for (Index row = 0; row < rows; ++row) {
    mend_row({static_cast<const float*>(x.data) + row * width, width},
             {static_cast<float*>(out.data) + row * width, width}, problem.log);
  }
  if (!direct) copy(out, problem.out);
}

}  // namespace attnkit::onednn
