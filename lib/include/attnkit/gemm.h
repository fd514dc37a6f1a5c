#pragma once

#include <optional>

#include "attnkit/context.h"
#include "attnkit/view.h"

namespace attnkit {

struct GemmOptions {
  float alpha = 1;             // 0: a and b are not read
  float beta = 0;              // 0: out is not read
  std::optional<View> bias{};  // [n]
};

// out = alpha * a·b + beta * out + bias, for a [..., m, k] and b [..., k, n]. Batch axes broadcast.
void gemm(const Context& context, const View& a, const View& b, const MutableView& out,
          const GemmOptions& options = {});

// The shape that gemm needs of `out`.
Dims gemm_shape(const View& a, const View& b);

}  // namespace attnkit
