#include "attnkit/softmax.h"

#include "core/backend.h"
#include "dispatch/checks.h"

namespace attnkit {

void softmax(const Context& context, const View& x, const MutableView& out,
             const SoftmaxOptions& options) {
  reporting_allocation_failure([&] {
    check_floats("x", x);
    require(x.rank() > 0, "x has shape [] but needs at least one axis");
    require(-x.rank() <= options.axis && options.axis < x.rank(), "axis is ", options.axis,
            " but must be from ", -x.rank(), " to ", x.rank() - 1, " for x of shape ", x.shape);
    check_output("out", out, x.shape);
    const bool in_place =
        out.data == x.data && out.dtype == x.dtype && tidy(out).strides == tidy(x).strides;
    if (!in_place) check_apart("out", out, "x", x);
    if (element_count(x.shape) == 0) return;

    backend_of(context).softmax({.x = tidy(x.transposed(options.axis, -1)),
                                 .out = tidy(out.transposed(options.axis, -1)),
                                 .log = options.log});
  });
}

}  // namespace attnkit
