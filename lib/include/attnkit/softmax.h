#pragma once

#include "attnkit/context.h"
#include "attnkit/view.h"

namespace attnkit {

struct SoftmaxOptions {
  int axis = -1;
  bool log = false;
};

// `out` has x's shape, and may be x itself.
void softmax(const Context& context, const View& x, const MutableView& out,
             const SoftmaxOptions& options = {});

}  // namespace attnkit
