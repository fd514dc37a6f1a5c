// What the words of a tile's operands mean, and how a product moves from panel to panel.
#pragma once

#include "kernels/bf16_formats.h"
#include "kernels/registers.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

// A step takes one left word. The loop runs in pairs of steps, which take kRightRows rows of the
// panel; `right` points at the strip's part of the first, and kStep says which of the two this is.
struct F32Math {
  static constexpr Index kStepDepth = 1;
  static constexpr Index kRightRows = 2;
  static constexpr Index kUnitRows = 1;
  // If not fused, a row's two products come before its two additions.
  static constexpr bool kFused = true;
  static constexpr bool kLeftScales = false;
  static constexpr bool kRightScales = false;
  static constexpr bool kWritesBf16 = false;
  using Sums = Floats;

  static HWY_INLINE float* strip(float* panel, Index lane) { return panel + lane; }
  template <int kStep>
  static HWY_INLINE V load_right(const float* right, Index lane) {
    return load(right + kStep * panel_width() + lane);
  }
  static HWY_INLINE V mul(V left, V right) { return hn::Mul(left, right); }
  static HWY_INLINE V mul_add(V left, V right, V sum) { return mul_add_in_place(left, right, sum); }
  static HWY_INLINE V total(V sum) { return sum; }
};

struct Bf16WeightsMath : F32Math {
  static constexpr Index kRightRows = 1;
  template <int kStep>
  static HWY_INLINE V load_right(const float* right, Index lane) {
    if (kStep == 1) return second_bf16(load(right + lane));
    if (HWY_TARGET != HWY_AVX2 || lane == 0) return first_bf16(load(right + lane));
    // A load that starts two bytes sooner does the shift, here where it stays in its cache line.
    return second_bf16(load(as<float>(reinterpret_cast<const std::byte*>(right + lane) - 2)));
  }
};

struct F16WeightsMath : F32Math {
  static constexpr Index kRightRows = 1;
  static HWY_INLINE float* strip(float* panel, Index lane) { return panel + lane / 2; }
  template <int kStep>
  static HWY_INLINE V load_right(const float* right, Index lane) {
    const auto* halves = reinterpret_cast<const float16_t*>(right);
    return load_f32(kFloats, halves + kStep * panel_width() + lane);
  }
};

// Words that hold two T each, whose products are summed as `Sum`.
template <class T, class Sum>
struct PairMath : F32Math {
  static constexpr Index kStepDepth = 2;
  static constexpr bool kFused = HWY_TARGET != HWY_AVX2;
  static constexpr bool kLeftScales = std::is_integral_v<Sum>;
  static constexpr bool kRightScales = true;
  static constexpr bool kWritesBf16 = kHasQuickMasks && std::is_same_v<T, bfloat16_t>;
  using Sums = hn::Rebind<Sum, Floats>;

  static HWY_INLINE hn::Vec<Sums> mul_add(V left, V right, hn::Vec<Sums> sum) {
    const hn::Repartition<T, Floats> pairs;
    auto rest = hn::Zero(Sums());
    const auto sums = hn::ReorderWidenMulAccumulate(Sums(), hn::BitCast(pairs, left),
                                                    hn::BitCast(pairs, right), sum, rest);
    auto result = hn::RearrangeToOddPlusEven(sums, rest);
#if HWY_ARCH_X86
    asm("" : "+v"(result.raw));  // or the compiler regroups integer sums and runs out of registers
#endif
    return result;
  }
  static HWY_INLINE hn::Vec<Sums> mul(V left, V right) {
    return mul_add(left, right, hn::Zero(Sums()));
  }
  static HWY_INLINE V total(hn::Vec<Sums> sum) {
    if constexpr (std::is_integral_v<Sum>) {
      return hn::ConvertTo(kFloats, sum);
    } else {
      return sum;
    }
  }
};

// Moves a product on by `count` of its panels.
HWY_INLINE void skip_panels(Product& product, Index count) {
  product.panels.count -= count;
  product.right.words.data += count * product.panels.right_gap;
  product.sums.data += count * product.panels.sums_gap;
  if (product.out.rows.data != nullptr) {
    product.out.rows.data += count * (product.out.in_bf16 ? panel_width() / 2 : panel_width());
  }
  if (product.out.offsets != nullptr) product.out.offsets += count * panel_width();
  if (product.unpacked.data != nullptr) product.unpacked.data += count * panel_width();
}

HWY_INLINE bool to_next_panel(Product& product) {
  if (product.panels.count == 1) return false;
  skip_panels(product, 1);
  return true;
}

template <class Math>
HWY_INLINE Index panel_bytes(const Product& product) {
  return Math::kRightRows * 2 * panel_width() * (product.depth / Math::kStepDepth);
}

// What to prefetch during a product's first panel.
HWY_INLINE const float* next_panel(const Product& product) {
  const float* panel = product.right.words.data;
  if (product.panels.count > 1) return panel + product.panels.right_gap;
  return product.next_right != nullptr ? product.next_right : panel;
}

// One vector of finished dot products, with the operands' scales.
template <class Math>
HWY_INLINE V scaled(const Product& product, Index row, Index lane,
                    hn::Vec<typename Math::Sums> sum) {
  V value = Math::total(sum);
  if constexpr (Math::kRightScales) {
    if (Math::kLeftScales || product.right.scales != nullptr) {
      value = hn::Mul(value, load(product.right.scales + lane));
    }
  }
  if constexpr (Math::kLeftScales) value = hn::Mul(value, splat(product.left.scales[row]));
  return value;
}

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
