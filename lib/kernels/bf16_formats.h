// The formats whose words hold two bf16.
#pragma once

#include "kernels/formats.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

using Bf16s = hn::Rebind<bfloat16_t, Floats>;

HWY_INLINE V join_bf16(hn::Vec<Bf16s> first, hn::Vec<Bf16s> second) {
#if HWY_TARGET == HWY_AVX3_ZEN4
  const hn::Repartition<std::uint16_t, Floats> halves;
  const V places = join_low_halves(hn::Iota(kWords, 0), hn::Iota(kWords, 2 * lanes()));
  const auto order = hn::IndicesFromVec(halves, hn::BitCast(halves, places));
  return hn::BitCast(kFloats, hn::TwoTablesLookupLanes(halves, hn::ResizeBitCast(halves, first),
                                                       hn::ResizeBitCast(halves, second), order));
#else
  const hn::RebindToUnsigned<Bf16s> halves;
  return join_low_halves(hn::PromoteTo(kWords, hn::BitCast(halves, first)),
                         hn::PromoteTo(kWords, hn::BitCast(halves, second)));
#endif
}

HWY_INLINE V round_to_bf16_pair(V first, V second) {
#if HWY_TARGET == HWY_AVX3_ZEN4
  // One instruction rounds both vectors, and one more interleaves them.
  const hn::Repartition<std::uint16_t, Floats> halves;
  const auto both = hn::OrderedDemote2To(hn::Repartition<bfloat16_t, Floats>(), first, second);
  const V places = join_low_halves(hn::Iota(kWords, 0), hn::Iota(kWords, lanes()));
  const auto order = hn::IndicesFromVec(halves, hn::BitCast(halves, places));
  return hn::BitCast(kFloats, hn::TableLookupLanes(hn::BitCast(halves, both), order));
#else
  return join_bf16(from_f32<bfloat16_t>(kFloats, first), from_f32<bfloat16_t>(kFloats, second));
#endif
}
HWY_INLINE V first_bf16(V pair) { return from_bits(hn::ShiftLeft<16>(bits_of(pair))); }
HWY_INLINE V second_bf16(V pair) {
  return from_bits(hn::And(bits_of(pair), hn::Set(kWords, 0xFFFF0000)));
}

// The factor is kept aside, since multiplying by it would round the values a second time.
template <Index kUnitDepth>
struct Bf16Encoder {
  static constexpr Index kDepth = kUnitDepth;
  static constexpr Index kWords = kUnitDepth / 2;

  // bf16 need not go through f32. Four words are the least that is transposed at a time.
  static bool can_copy(const Rows& source) {
    return source.type == DType::bf16 && source.step == 1 && source.length % 8 == 0;
  }

  static HWY_INLINE void copy(const Rows source, Depth depth, float factor, const Operand packed) {
    const Index steps = extent_of(source, depth).depth;
    Index k = 0;
    if (depth == Depth::along_rows) {
      Rows words = source;
      words.type = DType::f32;
      words.length /= 2;
      transpose(words, panel_width(), packed.words);
      k = steps;
    }
    const auto join_steps = [&](const auto& load_step) HWY_ATTR {
      for (Index lane = 0; lane < panel_width(); lane += lanes()) {
        put(join_bf16(load_step(k, lane), load_step(k + 1, lane)), packed.words[k / 2] + lane);
      }
    };
    const auto whole = [&](Index step, Index lane) HWY_ATTR {
      return hn::LoadU(Bf16s(), as<bfloat16_t>(source[step]) + lane);
    };
    const auto padded = [&](Index step, Index lane) HWY_ATTR {
      if (step >= steps || lane >= source.length) return hn::Zero(Bf16s());
      return load_some(Bf16s(), as<bfloat16_t>(source[step]) + lane, source.length - lane);
    };
    for (; source.length == panel_width() && k + 2 <= steps; k += 2) join_steps(whole);
    for (; k < round_up(steps, kDepth); k += 2) join_steps(padded);
    if (packed.scales != nullptr) std::fill_n(packed.scales, panel_width(), factor);
  }

  static HWY_INLINE float encode(Strip strip, float factor, Matrix words, float* scales) {
    for (Index k = 0; k < round_up(strip.depth, kDepth); k += 2) {
      put(round_to_bf16_pair(strip[k], strip[k + 1]), words[k / 2]);
    }
    if (scales != nullptr) put(splat(factor), scales);
    return 0;
  }
};

// Rows of bf16 are in the left format already.
template <Index kUnitDepth>
float pack_bf16_left(const Rows& source, Depth depth, float factor, const Operand& packed,
                     float* work) {
  if (depth != Depth::along_rows || source.type != DType::bf16 || source.step != 1) {
    return Paired<Bf16Encoder<kUnitDepth>>::encode_rows(source, depth, factor, packed, work);
  }
  const hn::Repartition<std::uint16_t, Floats> halves;
  for (Index row = 0; row < source.count; ++row) {
    const auto* from = as<std::uint16_t>(source[row]);
    for (Index k = 0; k < round_up(source.length, kUnitDepth); k += 2 * lanes()) {
      const auto pairs =
          k < source.length ? load_some(halves, from + k, source.length - k) : hn::Zero(halves);
      put(hn::BitCast(kFloats, pairs), packed.words[row] + k / 2);
    }
  }
  return 0;
}

// Each value as the sum of two bf16, high and low. A unit has three runs of words, arranged so that
// left times right gives high·high + high·low + low·high.
template <bool kLeftSide>
struct SplitBf16Encoder {
  static constexpr Index kDepth = 32;
  static constexpr Index kWords = 48;

  static HWY_INLINE float encode(Strip strip, float factor, Matrix words, float* scales) {
    for (Index k = 0; k < round_up(strip.depth, kDepth); k += 2) {
      const V high = round_to_bf16_pair(strip[k], strip[k + 1]);
      const V low = round_to_bf16_pair(hn::Sub(strip[k], first_bf16(high)),
                                       hn::Sub(strip[k + 1], second_bf16(high)));
      const Index word = k / kDepth * kWords + k % kDepth / 2;
      put(high, words[word]);
      put(high, words[word + (kLeftSide ? 16 : 32)]);
      put(low, words[word + (kLeftSide ? 32 : 16)]);
    }
    if (scales != nullptr) put(splat(factor), scales);
    return largest<kLeftSide>(l2_norms(strip)) * std::abs(factor);
  }
};

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
