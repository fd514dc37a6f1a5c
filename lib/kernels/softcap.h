// cap * tanh(score / cap).
#pragma once

#include "kernels/simd.h"
// After our own header, which configures Highway.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

// tanh(x) / x is 1 + x² * (this polynomial in x²), within 6e-9 for |x| <= 1: a minimax fit.
constexpr std::array kTanhTerms = {-0.000358451682F, 0.00230136351F, -0.00794610474F, 0.0214866567F,
                                   -0.0538798012F,   0.133323446F,   -0.333332956F};

// For a score no larger than the cap, with no division.
HWY_INLINE V capped_by_series(V score, V ratio_squared) {
  V series = splat(kTanhTerms[0]);
  for (std::size_t i = 1; i < kTanhTerms.size(); ++i) {
    series = hn::MulAdd(series, ratio_squared, splat(kTanhTerms[i]));
  }
  return hn::MulAdd(hn::Mul(score, ratio_squared), series, score);
}

HWY_INLINE V capped_by_tanh(V score, float cap) {
  const V limit = splat(20);  // tanh is 1 from here on
  const V ratio = hn::Clamp(hn::Div(score, splat(cap)), hn::Neg(limit), limit);
  return hn::IfThenElse(hn::IsNaN(score), score, hn::Mul(hn::Tanh(kFloats, ratio), splat(cap)));
}

// Each score chooses its own way, so that a hidden key's cannot change its neighbours' bits.
inline void softcap(float* scores, Index count, float cap) {
  const V four_over_cap = splat(4 / cap);  // for a huge cap, 1 / cap would be flushed to zero
  for (Index i = 0; i < count; i += lanes()) {
    const V score = load(scores + i);
    const V ratio = hn::Mul(hn::Mul(score, splat(0.25F)), four_over_cap);
    const V squared = hn::Mul(ratio, ratio);
    const auto small = hn::Le(squared, splat(1));
    V capped = capped_by_series(score, squared);
    if (HWY_UNLIKELY(!hn::AllTrue(kFloats, small))) {
      capped = hn::IfThenElse(small, capped, capped_by_tanh(score, cap));
    }
    put(capped, scores + i);
  }
}

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
