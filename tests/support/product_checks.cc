#include "support/product_checks.h"

#include <cmath>

#include "support/checks.h"

namespace attnkit::test {
namespace {

// For a sum of `depth` products of unit variance.
Tolerance sum_tolerance(Index depth) {
  return {.absolute = 4e-6 * std::sqrt(static_cast<double>(depth) + 1), .relative = 2e-6};
}

}  // namespace

void check_gemm(const Tensor& a, const Tensor& b, const Tensor& out, const GemmOptions& options) {
  INFO("a ", describe(a), ", b ", describe(b), ", alpha ", options.alpha, ", beta ", options.beta);
  check_against_oracles({{out, sum_tolerance(a.shape[-1])}},
                        [&](const Context& context, const Outputs& results) {
                          gemm(context, a, b, results[0], options);
                        });
}

void check_linear(const Tensor& x, const LinearWeights& weights, const Tensor& out) {
  INFO("x ", describe(x), ", weight ", describe(weights.weight));
  check_against_oracles({{out, sum_tolerance(x.shape[-1])}},
                        [&](const Context& context, const Outputs& results) {
                          Linear(context, weights)(x, results[0]);
                        });
}

}  // namespace attnkit::test
