// A softmax whose rows lie across the lanes, so that nothing is reduced within a vector.
#pragma once

#include "kernels/weigh.h"
// After our own header, which configures Highway.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

// One vector's worth of softmax rows, as [place][lane].
template <bool kKeepLogs>
struct ColumnStrip {
  Matrix values;
  Index length;

  HWY_INLINE V max() const {
    V even = splat(kLowest);
    V odd = load(values[length - 1]);
    for (Index i = 0; i + 1 < length; i += 2) {
      even = hn::Max(even, load(values[i]));
      odd = hn::Max(odd, load(values[i + 1]));
    }
    return hn::Max(even, odd);
  }

  // What weigh_row sums in its lane `first`, in the same order.
  HWY_INLINE V weigh_lane(Index first, V max) const {
    const Index n = lanes();
    V sum = hn::Zero(kFloats);
    Index i = first;
    for (; i < round_down(length, 4 * n); i += 4 * n) {
      sum = hn::Add(sum, weigh_four<kKeepLogs>(values[i], max, values[i], n * values.stride));
    }
    for (; i < length; i += n) {
      sum = hn::Add(sum, weigh_vector<kKeepLogs>(load(values[i]), max, values[i]));
    }
    return sum;
  }

  // Returns the sums, with the bits that weigh_row gives.
  HWY_INLINE V weigh() const {
    HWY_ALIGN_MAX float storage[hn::MaxLanes(kFloats) * hn::MaxLanes(kFloats)];
    const Matrix sums = {storage, lanes()};
    const V greatest = max();
    Index count = std::min(length, lanes());
    for (Index lane = 0; lane < count; ++lane) put(weigh_lane(lane, greatest), sums[lane]);
    for (Index half = lanes() / 2; half > 0; count = std::min(count, half), half /= 2) {
      for (Index lane = half; lane < count; ++lane) {
        put(hn::Add(load(sums[lane - half]), load(sums[lane])), sums[lane - half]);
      }
    }
    return load(sums[0]);
  }
};

inline void log_offsets(const float* sums, Index count, float* offsets) {
  for (Index i = 0; i < count; i += lanes()) {
    const V sum = load_some(kFloats, sums + i, count - i);
    const V offset = hn::Sub(hn::Zero(kFloats), hn::Log(kFloats, sum));
    put(hn::IfThenElse(hn::Gt(sum, hn::Zero(kFloats)), offset, sum), offsets + i);
  }
}

inline void softmax_columns(const ScoreColumns& shared) {
  const auto [values, length, columns, sums] = shared;
  for (Index first = 0; first < columns; first += lanes()) {
    const Matrix strip = values.from(0, first);
    if (sums != nullptr) {
      put(ColumnStrip<true>{strip, length}.weigh(), sums + first);
      continue;
    }
    const V sum = ColumnStrip<false>{strip, length}.weigh();
    const V factor = hn::IfThenZeroElse(hn::Eq(sum, hn::Zero(kFloats)), hn::Div(splat(1), sum));
    for (Index i = 0; i < length; ++i) put(hn::Mul(load(strip[i]), factor), strip[i]);
  }
}

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
