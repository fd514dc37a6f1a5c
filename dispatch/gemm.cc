#include "attnkit/gemm.h"

#include "core/backend.h"
#include "dispatch/checks.h"

namespace attnkit {
namespace {

// `operand` over the batch axes of `out`, with the given matrix size.
View over_batch(std::string_view name, View operand, Dims out, Index rows, Index columns) {
  out[-2] = operand.shape[-2] = rows;
  out[-1] = operand.shape[-1] = columns;
  return broadcast_to(name, operand, out);
}

}  // namespace

Dims gemm_shape(const View& a, const View& b) {
  require(a.rank() >= 2, "a has shape ", a.shape, " but must be [..., m, k]");
  require(b.rank() >= 2, "b has shape ", b.shape, " but must be [..., k, n]");
  require(a.shape[-1] == b.shape[-2], "a has shape ", a.shape, " and b has shape ", b.shape,
          ", but a's ", a.shape[-1], " columns must equal b's ", b.shape[-2], " rows");
  Dims shape = a.rank() >= b.rank() ? a.shape : b.shape;
  for (int axis = -3; axis >= -std::min(a.rank(), b.rank()); --axis) {
    require(a.shape[axis] == b.shape[axis] || a.shape[axis] == 1 || b.shape[axis] == 1,
            "a has shape ", a.shape, " and b has shape ", b.shape,
            ", whose batch axes do not broadcast");
    shape[axis] = a.shape[axis] == 1 ? b.shape[axis] : a.shape[axis];
  }
  shape[-2] = a.shape[-2];
  shape[-1] = b.shape[-1];
  return shape;
}

void gemm(const Context& context, const View& a, const View& b, const MutableView& out,
          const GemmOptions& options) {
  reporting_allocation_failure([&] {
    check_floats("a", a);
    check_floats("b", b);
    check_output("out", out, gemm_shape(a, b));
    check_bias("bias", options.bias, out.shape[-1]);
    check_apart("out", out, "a", a);
    check_apart("out", out, "b", b);
    if (options.bias) check_apart("out", out, "bias", *options.bias);
    if (element_count(out.shape) == 0) return;

    const Index depth = options.alpha == 0 ? 0 : a.shape[-1];
    backend_of(context).gemm({.a = over_batch("a", a, out.shape, out.shape[-2], depth),
                              .b = over_batch("b", b, out.shape, depth, out.shape[-1]),
                              .out = tidy(out),
                              .alpha = depth == 0 ? 0 : options.alpha,
                              .beta = options.beta,
                              .bias = tidy(options.bias)});
  });
}

}  // namespace attnkit
