// Turning scores into softmax weights.
#pragma once

#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

constexpr float kExpFloor = -88;

// exp(x) for x <= 0, within 2e-7, or about 1e-4 if rough. NaN stays NaN, and anything below -87.7
// gives exactly 0.
//
// It is one long chain of dependent steps, so it takes several vectors and steps them together.
template <bool kRough, class Indices>
struct Exp;

template <bool kRough, std::size_t... kEach>
struct Exp<kRough, std::index_sequence<kEach...>> {
  // x / ln 2 = n + f. Adding kRounder leaves n + 127 in the low bits: the exponent field of 2^n.
  static constexpr float kLog2e = 1.44269504F;
  static constexpr float kRounder = 0x1.8p23F + 127;

  static HWY_INLINE V floored(V x) {
    const V floor = splat(kExpFloor);
#if HWY_ARCH_X86
    return hn::Max(floor, x);  // maxps returns its second operand if either is NaN
#else
    return hn::IfThenElse(hn::Lt(x, floor), floor, x);
#endif
  }

  // 2^f is 1 + f * (this polynomial), minimax for the relative error on [-1/2, 1/2].
  static constexpr auto kTerms = [] {
    if constexpr (kRough) {
      return std::array{0.0550089292F, 0.242210969F, 0.693282902F};
    } else {
      return std::array{0.00132647273F, 0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F};
    }
  }();

  static HWY_INLINE void evaluate(Each<kEach>&... f, Each<kEach>... scale, Each<kEach>... power) {
    for (std::size_t i = 2; i < kTerms.size(); ++i) {
      ((power = hn::MulAdd(f, power, splat(kTerms[i]))), ...);
    }
    ((f = hn::Mul(hn::MulAdd(f, power, splat(1)), scale)), ...);
  }

  static HWY_INLINE void reduce(Each<kEach>&... x, Each<kEach>... biased) {
    ((x = hn::MulSub(x, splat(kLog2e), hn::Sub(biased, splat(kRounder)))), ...);
    evaluate(x..., from_bits(hn::ShiftLeft<23>(bits_of(biased)))...,
             hn::MulAdd(x, splat(kTerms[0]), splat(kTerms[1]))...);
  }

  // The floor is needless, and changes nothing, if no x is below it.
  template <bool kFloor>
  static HWY_INLINE void run(Each<kEach>&... x) {
    if constexpr (kFloor) ((x = floored(x)), ...);
    reduce(x..., hn::MulAdd(x, splat(kLog2e), splat(kRounder))...);
  }
};

template <bool kRough = false, bool kFloor = true, class... Vectors>
HWY_INLINE void exponentiate(Vectors&... x) {
  Exp<kRough, std::index_sequence_for<Vectors...>>::template run<kFloor>(x...);
}

HWY_INLINE V exp_of(V x) {
  exponentiate(x);
  return x;
}

template <bool kKeepLogs>
HWY_INLINE V weigh_vector(V x, V max, float* out) {
  const V log = hn::Sub(x, max);
  const V weight = exp_of(log);
  put(kKeepLogs ? log : weight, out);
  return weight;
}

template <class... Vectors>
HWY_INLINE void put_spaced(float* to, Index gap, Vectors... values) {
  ((put(values, to), to += gap), ...);
}

// One vector of a panel's lanes. Returns their sums.
template <bool kRough, bool kFloor>
HWY_INLINE V weigh_strip(float* key, Index keys, V max) {
  const Index width = panel_width();
  V sum = hn::Zero(kFloats);
  for (const float* end = key + round_down(keys, 4) * width; key != end; key += 4 * width) {
    V first = hn::Sub(load(key), max);
    V second = hn::Sub(load(key + width), max);
    V third = hn::Sub(load(key + 2 * width), max);
    V fourth = hn::Sub(load(key + 3 * width), max);
    exponentiate<kRough, kFloor>(first, second, third, fourth);
    put_spaced(key, width, first, second, third, fourth);
    // In key order, so that the bits do not depend on where the block's hidden keys were cut off.
    sum = hn::Add(hn::Add(hn::Add(hn::Add(sum, first), second), third), fourth);
  }
  for (Index rest = keys % 4; rest > 0; --rest, key += width) {
    V weight = hn::Sub(load(key), max);
    exponentiate<kRough>(weight);
    put(weight, key);
    sum = hn::Add(sum, weight);
  }
  return sum;
}

HWY_INLINE V strip_max(const float* key, Index keys, V least) {
  const Index width = panel_width();
  V even = least;
  V odd = least;
  HWY_UNROLL(2)
  for (Index pair = 0; pair < keys / 2; ++pair, key += 2 * width) {
    even = hn::Max(even, load(key));
    odd = hn::Max(odd, load(key + width));
  }
  return hn::Max(keys % 2 != 0 ? hn::Max(even, load(key)) : even, odd);
}

HWY_INLINE void advance(const Running& running, Index lane, V max, V sum) {
  const V carry = exp_of(hn::Sub(load(running.max + lane), max));
  put(max, running.max + lane);
  put(carry, running.carry + lane);
  put(hn::MulAdd(load(running.sum + lane), carry, sum), running.sum + lane);
}

// A NaN score may or may not reach the max, but it always reaches the sum.
template <bool kRough>
void weigh_panel(const ScorePanel& shared) {
  const auto [scores, keys, used, running, extremes] = shared;
  for (Index lane = 0; lane < used; lane += lanes()) {
    const V old = load(running.max + lane);
    const V max = extremes ? hn::Max(old, load(extremes.greatest + lane))
                           : strip_max(scores + lane, keys, old);
    const bool above_floor =
        extremes &&
        hn::AllTrue(kFloats, hn::Ge(hn::Sub(load(extremes.least + lane), max), splat(kExpFloor)));
    advance(running, lane, max,
            above_floor ? weigh_strip<kRough, false>(scores + lane, keys, max)
                        : weigh_strip<kRough, true>(scores + lane, keys, max));
  }
}

HWY_INLINE float row_max(const float* x, Index length, float least) {
  const Index n = lanes();
  V first = splat(least);
  V second = first;
  Index i = 0;
  for (; i + 4 * n <= length; i += 4 * n) {
    first = hn::Max(first, hn::Max(load(x + i), load(x + i + n)));
    second = hn::Max(second, hn::Max(load(x + i + 2 * n), load(x + i + 3 * n)));
  }
  for (; i + n <= length; i += n) first = hn::Max(first, load(x + i));
  if (i < length) second = hn::Max(second, hn::LoadNOr(second, kFloats, x + i, length - i));
  return hn::ReduceMax(kFloats, hn::Max(first, second));
}

// Four vectors that lie `gap` apart. Returns the sum of their weights.
template <bool kKeepLogs>
HWY_INLINE V weigh_four(const float* x, V max, float* out, Index gap) {
  V first = hn::Sub(load(x), max);
  V second = hn::Sub(load(x + gap), max);
  V third = hn::Sub(load(x + 2 * gap), max);
  V fourth = hn::Sub(load(x + 3 * gap), max);
  if constexpr (kKeepLogs) put_spaced(out, gap, first, second, third, fourth);
  exponentiate(first, second, third, fourth);
  if constexpr (!kKeepLogs) put_spaced(out, gap, first, second, third, fourth);
  return hn::Add(hn::Add(first, second), hn::Add(third, fourth));
}

// Adds the upper half of the lanes to the lower until one is left. Highway's own sum leaves its
// order open, and softmax_columns must follow it.
template <class D>
HWY_INLINE float fold_lanes(D d, hn::Vec<D> value) {
  if constexpr (HWY_HAVE_SCALABLE) {
    for (std::size_t half = hn::Lanes(d) / 2; half > 0; half /= 2) {
      value = hn::Add(value, hn::SlideDownLanes(d, value, half));
    }
    return hn::GetLane(value);
  } else if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(value);
  } else {
    const hn::Half<D> half;
    return fold_lanes(half, hn::Add(hn::LowerHalf(half, value), hn::UpperHalf(half, value)));
  }
}

// Calls alongside(i) with each four vectors from i, for work that can hide behind the exponentials.
template <bool kKeepLogs, class Alongside>
HWY_INLINE float weigh_row(const float* x, Index length, V max, float* out,
                           const Alongside& alongside) {
  const Index n = lanes();
  V sum = hn::Zero(kFloats);
  Index i = 0;
  for (; i + 4 * n <= length; i += 4 * n) {
    alongside(i);
    sum = hn::Add(sum, weigh_four<kKeepLogs>(x + i, max, out + i, n));
  }
  for (; i + n <= length; i += n) {
    sum = hn::Add(sum, weigh_vector<kKeepLogs>(load(x + i), max, out + i));
  }
  if (i < length) {
    const V tail = hn::LoadNOr(splat(-kInfinity), kFloats, x + i, length - i);
    sum = hn::Add(sum, weigh_vector<kKeepLogs>(tail, max, out + i));
  }
  return fold_lanes(kFloats, sum);
}

// The hardware alone does not keep up with memory while the core is busy with exponentials.
HWY_INLINE void prefetch_four(const float* x, Index lead) {
  for (Index at = 0; at < 16 * lanes(); at += kCacheLine) prefetch(address_of(x) + lead + at);
}

// Each pass goes over all the rows, so that one row's reduction overlaps the next row's work.
HWY_INLINE void raise_maxima(const Rows x, const Running running) {
  for (Index row = 0; row < x.count; ++row) {
    running.carry[row] = running.max[row];
    running.max[row] = row_max(as<float>(x[row]), x.length, running.max[row]);
  }
  for (Index row = 0; row < x.count; row += lanes()) {
    const Index count = x.count - row;
    const V drop = hn::Sub(load_some(kFloats, running.carry + row, count),
                           load_some(kFloats, running.max + row, count));
    put(exp_of(drop), running.carry + row);
  }
}

inline void weigh_rows(const ScoreRows& job) {
  const Rows x = job.x;
  const Running running = job.running;
  const bool prefetches = job.prefetches;
  raise_maxima(x, running);
  for (Index row = 0; row < x.count; ++row) {
    const auto* from = as<float>(x[row]);
    const auto fetch = [&](Index i) HWY_ATTR {
      if (HWY_UNLIKELY(prefetches)) prefetch_four(from + i, 4 * x.length);
    };
    const V max = splat(running.max[row]);
    const float sum = job.keep_logs ? weigh_row<true>(from, x.length, max, job.out[row], fetch)
                                    : weigh_row<false>(from, x.length, max, job.out[row], fetch);
    running.sum[row] = running.sum[row] * running.carry[row] + sum;
  }
}

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
