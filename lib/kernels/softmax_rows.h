// A whole softmax over plain f32 rows, whose passes overlap.
#pragma once

#include "kernels/weigh.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

// From `first` on. The last vector overlaps the one before, which beats a partial store.
HWY_INLINE void scale_row(const float* from, Index first, Index length, V factor, float* to) {
  for (Index i = first; i < length; i += lanes()) {
    const Index at = std::min(i, length - lanes());
    put(hn::Mul(load(from + at), factor), to + at);
  }
}

// A pipeline: while one row is weighed, a later row's maximum is found and an earlier row is scaled
// and written. Those two wait on memory and this one on the multipliers, so they overlap.
template <bool kBypassCache>
HWY_NOINLINE void pipeline_rows(const Rows& shared_x, const MutableRows& shared_out,
                                const Matrix& work) {
  constexpr Index kLag = kSoftmaxWorkRows / 2;  // hides the latency of a row's two reductions
  constexpr Index kLead = 8192;                 // in bytes
  const Rows x = shared_x;
  const MutableRows out = shared_out;
  const Index n = lanes();
  const Index whole = round_down(x.length, 4 * n);
  const auto slot = [](Index row) { return row & (kSoftmaxWorkRows - 1); };
  float maxima[kSoftmaxWorkRows] = {};
  float factors[kSoftmaxWorkRows] = {};
  for (Index row = 0; row < std::min(kLag, x.count); ++row) {
    maxima[row] = row_max(as<float>(x[row]), x.length, kLowest);
  }
  for (Index row = 0; row < x.count; ++row) {
    // At either end of the pipeline, a stage with no row of its own goes over a harmless one.
    const float* later = as<float>(x[std::min(row + kLag, x.count - 1)]);
    const float* earlier = row >= kLag ? work[slot(row - kLag)] : later;
    float* to = row >= kLag ? reinterpret_cast<float*>(out[row - kLag]) : work[slot(row - kLag)];
    const bool streams = kBypassCache && row >= kLag;
    const V factor = splat(factors[slot(row - kLag)]);
    V max = splat(kLowest);
    const auto other_stages = [&](Index i) HWY_ATTR {
      max = hn::Max(max, hn::Max(hn::Max(load(later + i), load(later + i + n)),
                                 hn::Max(load(later + i + 2 * n), load(later + i + 3 * n))));
      const auto result = [&](Index vector)
                              HWY_ATTR { return hn::Mul(load(earlier + i + vector * n), factor); };
      if (!streams) {
        for (Index j = 0; j < 4; ++j) put(result(j), to + i + j * n);
        return;
      }
      prefetch_four(later + i, kLead);
      for (Index j = 0; j < 4; ++j) hn::Stream(result(j), kFloats, to + i + j * n);
    };
    const float sum = weigh_row<false>(as<float>(x[row]), x.length, splat(maxima[slot(row)]),
                                       work[slot(row)], other_stages);
    for (Index i = whole; i < x.length; i += n) {
      max = hn::Max(max, load(later + std::min(i, x.length - n)));
    }
    scale_row(earlier, whole, x.length, factor, to);
    maxima[slot(row + kLag)] = hn::ReduceMax(kFloats, max);
    factors[slot(row)] = sum == 0 ? 0 : 1 / sum;
  }
  for (Index row = std::max<Index>(x.count - kLag, 0); row < x.count; ++row) {
    scale_row(work[slot(row)], 0, x.length, splat(factors[slot(row)]),
              reinterpret_cast<float*>(out[row]));
  }
  if (kBypassCache) hwy::FlushStream();
}

inline void softmax_rows(const Rows& x, const MutableRows& out, const Matrix& work,
                         bool bypass_cache) {
  (bypass_cache ? pipeline_rows<true> : pipeline_rows<false>)(x, out, work);
}

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
