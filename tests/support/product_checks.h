// check_against_oracles for gemm and Linear, on inputs of unit variance.
#pragma once

#include "attnkit/attnkit.h"
#include "support/tensor.h"

namespace attnkit::test {

void check_gemm(const Tensor& a, const Tensor& b, const Tensor& out,
                const GemmOptions& options = {});
void check_linear(const Tensor& x, const LinearWeights& weights, const Tensor& out);

}  // namespace attnkit::test
