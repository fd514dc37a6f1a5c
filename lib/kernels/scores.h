// What masks, positions and ALiBi do to attention scores.
#pragma once

#include "kernels/convert.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

HWY_INLINE hn::Mask<Floats> is_within(V key, V begin, V end) {
  return hn::And(hn::Ge(key, begin), hn::Lt(key, end));
}

inline void build_bias(const BiasRow& row, Index keys, float* bias) {
  const bool masked = row.mask.count > 0;
  if (masked && row.mask.type == DType::boolean) {
    Widen<Flag>::run(row.mask, {bias, 0});
  } else if (masked) {
    widen(row.mask, {bias, 0});
  }
  const V begin = splat(static_cast<float>(std::clamp<Index>(row.visible.begin, 0, keys)));
  const V end = splat(static_cast<float>(std::clamp<Index>(row.visible.end, 0, keys)));
  const V position = splat(static_cast<float>(row.position));
  const V slope = splat(row.alibi_slope);
  V key = hn::Iota(kFloats, 0);
  for (Index i = 0; i < keys; i += lanes()) {
    const V added = masked ? load(bias + i) : hn::Zero(kFloats);
    const V value = hn::NegMulAdd(slope, hn::AbsDiff(position, key), added);
    put(hn::IfThenElse(is_within(key, begin, end), value, splat(-kInfinity)), bias + i);
    key = hn::Add(key, splat(static_cast<float>(lanes())));
  }
}

inline void add_bias(const float* bias, Index count, float* scores) {
  HWY_UNROLL(2)
  for (Index i = 0; i < count; i += lanes()) {
    const V added = load(bias + i);
    put(hn::IfThenElse(hn::Eq(added, splat(-kInfinity)), added, hn::Add(load(scores + i), added)),
        scores + i);
  }
}

// Replaces each score of a panel by change(score, key, first[lane], second[lane]).
template <class Change>
HWY_INLINE void change_panel(const float* first, const float* second, Index keys, float* scores,
                             const Change& change) {
  for (Index lane = 0; lane < panel_width(); lane += 2 * lanes()) {
    const V first_low = load(first + lane);
    const V second_low = load(second + lane);
    const V first_high = load(first + lane + lanes());
    const V second_high = load(second + lane + lanes());
    V key = hn::Zero(kFloats);
    for (Index i = 0; i < keys; ++i, key = hn::Add(key, splat(1))) {
      float* const at = scores + i * panel_width() + lane;
      put(change(load(at), key, first_low, second_low), at);
      put(change(load(at + lanes()), key, first_high, second_high), at + lanes());
    }
  }
}

inline void hide_keys(const float* begins, const float* ends, Index keys, float* scores) {
  change_panel(begins, ends, keys, scores, [](V score, V key, V begin, V end) HWY_ATTR {
    return hn::IfThenElse(is_within(key, begin, end), score, splat(-kInfinity));
  });
}

inline void add_alibi(const float* slopes, const float* positions, Index keys, float* scores) {
  change_panel(slopes, positions, keys, scores, [](V score, V key, V slope, V position) HWY_ATTR {
    return hn::NegMulAdd(slope, hn::AbsDiff(position, key), score);
  });
}

// Works on bit patterns, so that a vector takes as many keys as it can hold. kHidden is false or
// -inf.
template <class Bits, Bits kHidden>
struct MaskScan {
  using D = hn::Repartition<Bits, Floats>;

  // The columns from `first` that some row makes visible, or else that some row alters.
  template <bool kVisible>
  static HWY_INLINE hn::Mask<D> in_any_row(const Rows& mask, Index first, Index end) {
    const D d;
    auto found = hn::MaskFalse(d);
    for (Index row = 0; row < mask.count; ++row) {
      const auto bits =
          load_some(d, as<Bits>(mask[row]) + first * mask.step, end - first, mask.step);
      if constexpr (kVisible) {
        found = hn::Or(found, hn::Ne(bits, hn::Set(d, kHidden)));
      } else if constexpr (sizeof(Bits) == 1) {
        found = hn::Or(found, hn::Eq(bits, hn::Zero(d)));
      } else {
        found = hn::Or(found, hn::Ne(hn::Add(bits, bits), hn::Zero(d)));  // neither 0 nor -0
      }
    }
    // NEON's FirstN counts in the lane's own type, where a long count would wrap.
    return hn::And(found, hn::FirstN(d, std::min<Index>(end - first, hn::Lanes(d))));
  }

  // The first such column of `range`, or its end if there is none.
  template <bool kVisible>
  static HWY_INLINE Index first_in(const Rows& mask, Range range) {
    for (Index i = range.begin; i < range.end; i += static_cast<Index>(hn::Lanes(D()))) {
      const Index lane = hn::FindFirstTrue(D(), in_any_row<kVisible>(mask, i, range.end));
      if (lane >= 0) return i + lane;
    }
    return range.end;
  }

  // The column after the last such, or the start of `range` if there is none.
  template <bool kVisible>
  static HWY_INLINE Index after_last_in(const Rows& mask, Range range) {
    const auto width = static_cast<Index>(hn::Lanes(D()));
    for (Index i = range.begin + round_up(range.size(), width) - width; i >= range.begin;
         i -= width) {
      const Index lane = hn::FindLastTrue(D(), in_any_row<kVisible>(mask, i, range.end));
      if (lane >= 0) return i + lane + 1;
    }
    return range.begin;
  }

  static MaskSummary run(const Rows mask) {
    const Index first = first_in<true>(mask, {0, mask.length});
    const Range visible = {first, after_last_in<true>(mask, {first, mask.length})};
    const Range before = {first, first_in<false>(mask, visible)};
    const Range after = {after_last_in<false>(mask, {before.end, visible.end}), visible.end};
    return {visible, before.size() >= after.size() ? before : after};
  }
};

inline MaskSummary summarise_mask(const Rows& mask) {
  if (mask.type == DType::f32) return MaskScan<std::uint32_t, 0xFF800000>::run(mask);
  if (mask.type == DType::bf16) return MaskScan<std::uint16_t, 0xFF80>::run(mask);
  if (mask.type == DType::f16) return MaskScan<std::uint16_t, 0xFC00>::run(mask);
  return MaskScan<std::uint8_t, 0>::run(mask);
}

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
