// Turning scores into softmax weights.
#pragma once

#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

// exp(x) for x <= 0, within 2e-7. NaN stays NaN, and anything below -87.7 gives exactly 0.
HWY_INLINE V exp_nonpositive(V x) {
  const V floor = splat(-88.0F);
#if HWY_ARCH_X86
  x = hn::Max(floor, x);  // maxps returns its second operand if either is NaN
#else
  x = hn::IfThenElse(hn::Lt(x, floor), floor, x);
#endif
  // x / ln 2 = n + f. Adding `rounder` leaves n + 127 in the low bits: the exponent field of 2^n.
  const V log2e = splat(1.44269504F);
  const V rounder = splat(0x1.8p23F + 127);
  const V biased = hn::MulAdd(x, log2e, rounder);
  const V f = hn::MulSub(x, log2e, hn::Sub(biased, rounder));
  // Minimax for the relative error of 2^f on [-1/2, 1/2], with 2^0 exact.
  V power = hn::MulAdd(f, splat(0.00132647273F), splat(0.00967151299F));
  power = hn::MulAdd(f, power, splat(0.0555073358F));
  power = hn::MulAdd(f, power, splat(0.240222424F));
  power = hn::MulAdd(f, power, splat(0.693147004F));
  power = hn::MulAdd(f, power, splat(1.0F));
  return hn::Mul(power, from_bits(hn::ShiftLeft<23>(bits_of(biased))));
}

HWY_INLINE V weigh_in_place(float* score, V max) {
  const V weight = exp_nonpositive(hn::Sub(load(score), max));
  put(weight, score);
  return weight;
}

// A NaN score may or may not reach the max, but it always reaches the sum.
inline void weigh_panel(float* scores, Index keys, const Running& running) {
  const Index width = panel_width();
  for (Index lane = 0; lane < width; lane += 2 * lanes()) {
    const Index upper = lane + lanes();
    float* const end = scores + keys * width;
    const V old_low = load(running.max + lane);
    const V old_high = load(running.max + upper);
    V max_low = old_low;
    V max_high = old_high;
    HWY_UNROLL(4)
    for (const float* key = scores; key != end; key += width) {
      max_low = hn::Max(max_low, load(key + lane));
      max_high = hn::Max(max_high, load(key + upper));
    }
    V sum_low = hn::Zero(kFloats);
    V sum_high = hn::Zero(kFloats);
    for (float* key = scores; key != end; key += width) {
      sum_low = hn::Add(sum_low, weigh_in_place(key + lane, max_low));
      sum_high = hn::Add(sum_high, weigh_in_place(key + upper, max_high));
    }
    const V carry_low = exp_nonpositive(hn::Sub(old_low, max_low));
    const V carry_high = exp_nonpositive(hn::Sub(old_high, max_high));
    put(max_low, running.max + lane);
    put(max_high, running.max + upper);
    put(carry_low, running.carry + lane);
    put(carry_high, running.carry + upper);
    put(hn::MulAdd(load(running.sum + lane), carry_low, sum_low), running.sum + lane);
    put(hn::MulAdd(load(running.sum + upper), carry_high, sum_high), running.sum + upper);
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

template <bool kKeepLogs>
HWY_INLINE V weigh_vector(V x, V max, float* out) {
  const V log = hn::Sub(x, max);
  const V weight = exp_nonpositive(log);
  put(kKeepLogs ? log : weight, out);
  return weight;
}

template <bool kKeepLogs>
HWY_INLINE float weigh_row(const float* x, Index length, V max, float* out, std::uintptr_t read_next,
                           std::uintptr_t write_next) {
  const Index n = lanes();
  V sum = hn::Zero(kFloats);
  Index i = 0;
  for (; i + 2 * n <= length; i += 2 * n) {
    for (Index byte = 0; byte < 8 * n; byte += kCacheLine) {
      prefetch(read_next + 4 * i + byte);
      prefetch(write_next + 4 * i + byte);
    }
    const V first = weigh_vector<kKeepLogs>(load(x + i), max, out + i);
    const V second = weigh_vector<kKeepLogs>(load(x + i + n), max, out + i + n);
    sum = hn::Add(sum, hn::Add(first, second));
  }
  if (i + n <= length) {
    sum = hn::Add(sum, weigh_vector<kKeepLogs>(load(x + i), max, out + i));
    i += n;
  }
  if (i < length) {
    const V tail = hn::LoadNOr(splat(-kInfinity), kFloats, x + i, length - i);
    sum = hn::Add(sum, weigh_vector<kKeepLogs>(tail, max, out + i));
  }
  return hn::ReduceSum(kFloats, sum);
}

// Each pass goes over all the rows, so that one row's reduction overlaps the next row's work.
inline void weigh_rows(const SoftmaxRows& job) {
  const Rows x = job.x;
  const Running running = job.running;
  for (Index row = 0; row < x.count; ++row) {
    running.carry[row] = running.max[row];
    running.max[row] = row_max(as<float>(x[row]), x.length, running.max[row]);
  }
  for (Index row = 0; row < x.count; row += lanes()) {
    const Index count = x.count - row;
    const V drop = hn::Sub(load_some(kFloats, running.carry + row, count),
                           load_some(kFloats, running.max + row, count));
    put(exp_nonpositive(drop), running.carry + row);
  }
  for (Index row = 0; row < x.count; ++row) {
    const auto* from = as<float>(x[row]);
    const auto next = [&](const std::byte* stretch) {
      return stretch != nullptr ? address_of(stretch) + row * x.length * 4 : address_of(from);
    };
    const V max = splat(running.max[row]);
    const float sum = job.keep_logs ? weigh_row<true>(from, x.length, max, job.out[row],
                                                      next(job.read_next), next(job.write_next))
                                    : weigh_row<false>(from, x.length, max, job.out[row],
                                                       next(job.read_next), next(job.write_next));
    running.sum[row] = running.sum[row] * running.carry[row] + sum;
  }
}

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
