// Packing operands into the 32-bit words that tiles multiply.
//
// f32 has one value in a word. The other formats have two neighbouring steps of depth in a word,
// the earlier in the low half. They are encoded from an f32 panel, [depth][lane], where every
// operation is lane-wise; a left operand is then transposed. Those of bf16 are in bf16_formats.h.
#pragma once

#include "kernels/convert.h"
#include "kernels/transpose.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

struct Extent {
  Index vectors;
  Index depth;
};

inline Extent extent_of(const Rows& source, Depth depth) {
  return depth == Depth::along_rows ? Extent{source.count, source.length}
                                    : Extent{source.length, source.count};
}

inline Rows vectors_of(const Rows& source, Depth depth, Range vectors) {
  return depth == Depth::along_rows ? source.slice(vectors) : source.columns(vectors);
}

inline void to_panel(const Rows& source, Depth depth, const Matrix& panel) {
  if (depth == Depth::along_rows) return transpose(source, panel_width(), panel);
  widen(source, panel);
  for (Index lane = round_up(source.length, lanes()); lane < panel_width(); lane += lanes()) {
    for (Index k = 0; k < source.count; ++k) put(hn::Zero(kFloats), panel[k] + lane);
  }
}

inline float pack_f32_left(const Rows& source, Depth depth, float factor, const Operand& packed,
                           float* /*work*/) {
  const Extent extent = extent_of(source, depth);
  if (depth == Depth::along_rows) {
    widen(source, packed.words);
  } else {
    transpose(source, source.count, packed.words);
  }
  if (factor != 1)
    add_scaled(factor, packed.words, {}, packed.words.rows(extent.vectors, extent.depth));
  return 0;
}

inline float pack_f32_right(const Rows& source, Depth depth, float factor, const Operand& packed,
                            float* /*work*/) {
  // Narrow tiles never read the second half.
  const bool narrow =
      kHasNarrowPanels && is_narrow(extent_of(source, depth).vectors, panel_width());
  if (depth == Depth::along_rows) {
    for_type<Transpose>(source.type, source, panel_width() / (narrow ? 2 : 1), factor,
                        packed.words);
    return 0;
  }
  narrow ? widen(source, packed.words) : to_panel(source, depth, packed.words);
  if (factor == 1) return 0;
  add_scaled(factor, packed.words, {}, packed.words.rows(source.count, source.length));
  return 0;
}

constexpr Format kF32Left = {.pack = pack_f32_left, .plain_type = DType::f32};
constexpr Format kF32Right = {.pack = pack_f32_right};

// One vector's worth of lanes of an f32 panel, zero past its depth.
struct Strip {
  const float* values;
  Index depth;

  HWY_INLINE V at(Index k) const { return load(values + k * panel_width()); }
  HWY_INLINE V operator[](Index k) const {
    return HWY_LIKELY(k < depth) ? at(k) : hn::Zero(kFloats);
  }
};

// The formats of pairs. Encoder::encode(strip, factor, words, scales) fills one strip of `words`
// and returns its largest norm. If it has can_copy(source), copy() fills a panel from such a
// source.
template <class Encoder>
struct Paired {
  static float encode_panel(const Rows& source, Depth depth, float factor, const Operand& packed,
                            float* work) {
    if constexpr (requires { Encoder::can_copy(source); }) {
      if (Encoder::can_copy(source)) {
        Encoder::copy(source, depth, factor, packed);
        return 0;
      }
    }
    const bool is_panel = depth == Depth::across_rows && source.type == DType::f32 &&
                          source.step == 1 && source.table == nullptr &&
                          source.length == panel_width() && source.stride == 4 * panel_width();
    if (!is_panel) to_panel(source, depth, {work, panel_width()});
    const float* panel = is_panel ? as<float>(source[0]) : work;
    float norm = 0;
    for (Index lane = 0; lane < panel_width(); lane += lanes()) {
      const float strip_norm = Encoder::encode({panel + lane, extent_of(source, depth).depth},
                                               factor, packed.words.from(0, lane),
                                               packed.scales ? packed.scales + lane : nullptr);
      norm = std::max(norm, strip_norm);
    }
    return norm;
  }

  static float encode_rows(const Rows& source, Depth depth, float factor, const Operand& packed,
                           float* work) {
    const Extent extent = extent_of(source, depth);
    const Index words = kRight.words(extent.depth);
    const Matrix panel = {work + round_up(extent.depth, kDepthUnit) * panel_width(), panel_width()};
    float norm = 0;
    for (Index first = 0; first < extent.vectors; first += panel_width()) {
      const Range vectors = {first, std::min(first + panel_width(), extent.vectors)};
      float* scales = packed.scales ? packed.scales + first : nullptr;
      norm = std::max(norm, encode_panel(vectors_of(source, depth, vectors), depth, factor,
                                         {panel, scales}, work));
      transpose(panel.rows(words, vectors.size()), words, packed.words.from(first, 0));
    }
    return norm;
  }

  static constexpr Format kRight = {Encoder::kDepth, Encoder::kWords, encode_panel};
  static constexpr Format kLeft = {Encoder::kDepth, Encoder::kWords, encode_rows};
};

// The low halves of two vectors of words, interleaved.
HWY_INLINE V join_low_halves(hn::Vec<Words> first, hn::Vec<Words> second) {
  const hn::Repartition<std::uint16_t, Words> halves;
  return hn::BitCast(kFloats, hn::OddEven(hn::BitCast(halves, hn::ShiftLeft<16>(second)),
                                          hn::BitCast(halves, first)));
}

// f16 weights are not interleaved: a row of words holds one step of depth, then the next.
inline float pack_f16_right(const Rows& source, Depth depth, float /*factor*/,
                            const Operand& packed, float* work) {
  const Index steps = extent_of(source, depth).depth;
  const Matrix panel = {work, panel_width()};
  to_panel(source, depth, panel);
  store(panel, {},
        {DType::f16, steps, panel_width(), 1, reinterpret_cast<std::byte*>(packed.words.data),
         2 * panel_width()});
  return 0;
}

// The floor covers squares that underflow.
HWY_INLINE V l2_norms(Strip strip) {
  V first = splat(1e-34F);
  V second = hn::Zero(kFloats);
  V third = second;
  V fourth = second;
  Index k = 0;
  for (; k + 4 <= strip.depth; k += 4) {
    first = hn::MulAdd(strip.at(k), strip.at(k), first);
    second = hn::MulAdd(strip.at(k + 1), strip.at(k + 1), second);
    third = hn::MulAdd(strip.at(k + 2), strip.at(k + 2), third);
    fourth = hn::MulAdd(strip.at(k + 3), strip.at(k + 3), fourth);
  }
  for (; k < strip.depth; ++k) first = hn::MulAdd(strip.at(k), strip.at(k), first);
  return hn::Sqrt(hn::Add(hn::Add(first, second), hn::Add(third, fourth)));
}

// A NaN in a right vector spoils just its own lane of the product, as it should, so it is let by.
template <bool kLeftSide>
HWY_INLINE float largest(V norms) {
  return hn::ReduceMax(kFloats,
                       hn::IfThenElse(hn::IsNaN(norms), splat(kLeftSide ? kInfinity : 0), norms));
}

// Integers, with each vector scaled to an L2 norm of at most kNorm. By Cauchy-Schwarz no partial
// sum of a dot product exceeds the product of the two norms, which stays under 2^31 with room for
// the rounding of 4,096 elements.
template <bool kLeftSide>
struct Int16Encoder {
  static constexpr Index kDepth = 2;
  static constexpr Index kWords = 1;
  static constexpr float kLargest = 32700;
  static constexpr float kNorm = kLeftSide ? 65000 : kLargest;

  static HWY_INLINE float encode(Strip strip, float factor, Matrix words, float* scales) {
    const V norms = l2_norms(strip);
    V unit = hn::Mul(norms, splat(1.0F / kNorm));
    if constexpr (kNorm > kLargest) {
      V peak = hn::Zero(kFloats);
      for (Index k = 0; k < strip.depth; k += 2) {
        peak = hn::Max(peak, hn::Max(hn::Abs(strip[k]), hn::Abs(strip[k + 1])));
      }
      unit = hn::Max(unit, hn::Mul(peak, splat(1 / kLargest)));
    }
    put(hn::Mul(unit, splat(factor)), scales);
    const V scale = hn::Div(splat(1), unit);
    const V rounder = splat(0x1.8p23F);  // adding it leaves the nearest integer in the low bits
    const auto integer = [&](V value)
                             HWY_ATTR { return bits_of(hn::MulAdd(value, scale, rounder)); };
    const Index pairs = strip.depth / 2;
    HWY_UNROLL(4)
    for (Index i = 0; i < pairs; ++i) {
      put(join_low_halves(integer(strip.at(2 * i)), integer(strip.at(2 * i + 1))), words[i]);
    }
    if (strip.depth % 2 != 0) {
      put(join_low_halves(integer(strip.at(2 * pairs)), integer(hn::Zero(kFloats))), words[pairs]);
    }
    return largest<kLeftSide>(norms) * std::abs(factor);
  }
};

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
