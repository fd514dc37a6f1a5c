// Turns rows of scores into the bf16 weights that the thin tile for pairs takes.
#pragma once

#include "kernels/thin_group.h"
#include "kernels/weigh.h"

#if ATTNKIT_WIDE_ZEN

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

// Returns their sum, as it was before rounding.
HWY_INLINE V put_rounded(V first, V second, float* words) {
  const hn::Repartition<bfloat16_t, Floats> halves;
  put(hn::BitCast(kFloats, hn::OrderedDemote2To(halves, first, second)), words);
  return hn::Add(first, second);
}

inline void weigh_rows_to_bf16(const ScoreRows& job) {
  const Rows x = job.x;
  const Running running = job.running;
  const Index n = lanes();
  raise_maxima(x, running);
  for (Index row = 0; row < x.count; ++row) {
    const auto* from = as<float>(x[row]);
    float* const words = job.out[row];
    const V max = splat(running.max[row]);
    V sum = hn::Zero(kFloats);
    Index i = 0;
    for (; i + 4 * n <= x.length; i += 4 * n) {
      V first = hn::Sub(load(from + i), max);
      V second = hn::Sub(load(from + i + n), max);
      V third = hn::Sub(load(from + i + 2 * n), max);
      V fourth = hn::Sub(load(from + i + 3 * n), max);
      exponentiate(first, second, third, fourth);
      sum = hn::Add(sum, put_rounded(first, second, words + i / 2));
      sum = hn::Add(sum, put_rounded(third, fourth, words + i / 2 + n));
    }
    for (; i < x.length; i += 2 * n) {
      const auto weights_from = [&](Index key) HWY_ATTR {
        const Index count = std::max<Index>(x.length - key, 0);
        return exp_of(hn::Sub(hn::LoadNOr(splat(-kInfinity), kFloats, from + key, count), max));
      };
      sum = hn::Add(sum, put_rounded(weights_from(i), weights_from(i + n), words + i / 2));
    }
    running.sum[row] = running.sum[row] * running.carry[row] + fold_lanes(kFloats, sum);
  }
}

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
