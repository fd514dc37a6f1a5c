// Highway, set up for the one target that this translation unit is compiled for, and the loads and
// stores that every kernel shares.
//
// SVE vectors have no size at compile time, so they are never members or array elements: kernels
// hold their accumulators in parameter packs.
#pragma once

// Standard headers come first, so that their inline functions never get a target's instructions.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "core/kernel_set.h"

#define HWY_COMPILE_ONLY_STATIC
#define HWY_BASELINE_TARGETS (ATTNKIT_HWY_TARGET | HWY_EMU128 | HWY_SCALAR)
#define HWY_DISABLE_PCLMUL_AES
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using hwy::bfloat16_t;
using hwy::float16_t;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Quad = hn::Full128<float>;
using V = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr Words kWords;

template <std::size_t>
using Each = V;  // expands a pack of indices into a pack of vectors

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr Index kRegisters = HWY_ARCH_X86 && HWY_MAX_BYTES < 64 ? 16 : 32;
constexpr bool kManyRegisters = kRegisters == 32;
// A panel of 32 lanes is often half empty, and then is worth treating as one of 16.
constexpr bool kHasNarrowPanels = HWY_ARCH_X86 && kManyRegisters;
// Storing part of a vector costs no more than storing all of it.
constexpr bool kHasQuickMasks = HWY_ARCH_X86 && HWY_MAX_BYTES == 64;

HWY_INLINE Index lanes() { return static_cast<Index>(hn::Lanes(kFloats)); }

// Two vectors, but for tile registers, whose shape does not follow the vector length.
HWY_INLINE Index panel_width() {
#ifdef ATTNKIT_TILE_UNIT
  return 32;
#else
  return 2 * lanes();
#endif
}

HWY_INLINE V splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE V load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void put(V value, float* to) { hn::StoreU(value, kFloats, to); }
HWY_INLINE hn::Vec<Words> bits_of(V value) { return hn::BitCast(kWords, value); }
HWY_INLINE V from_bits(hn::Vec<Words> bits) { return hn::BitCast(kFloats, bits); }

template <class T>
HWY_INLINE const T* as(const std::byte* bytes) {
  return reinterpret_cast<const T*>(bytes);
}

// For addresses that may lie outside any array, where pointer arithmetic is not allowed.
HWY_INLINE void prefetch(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}
// For rows that may all fall into one set of L1. Waiting for them there holds up other loads.
HWY_INLINE void prefetch_to_l2(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}
HWY_INLINE std::uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}
HWY_INLINE void prefetch(const std::byte* row, Index offset) {
#if HWY_ARCH_X86
  asm volatile("prefetcht0 (%0,%1)" : : "r"(row), "r"(offset));  // GCC would add the two first
#else
  prefetch(address_of(row) + offset);
#endif
}

// Calls Kernel<T>::run(arguments...) with T the element type that `type` names.
template <template <class> class Kernel, class... Arguments>
HWY_INLINE void for_type(DType type, const Arguments&... arguments) {
  if (type == DType::f32) return Kernel<float>::run(arguments...);
  if (type == DType::bf16) return Kernel<bfloat16_t>::run(arguments...);
  Kernel<float16_t>::run(arguments...);
}

// An element of a boolean mask. In f32 it is what it adds to a score.
using Flag = std::uint8_t;

template <class T, class D, class Narrow>
HWY_INLINE hn::Vec<D> to_f32(D d, Narrow narrow) {
  if constexpr (std::is_same_v<T, float>) {
    return narrow;
  } else if constexpr (std::is_same_v<T, Flag>) {
    const hn::RebindToUnsigned<D> words;
    const auto hidden = hn::Eq(hn::PromoteTo(words, narrow), hn::Zero(words));
    return hn::IfThenElseZero(hn::RebindMask(d, hidden), hn::Set(d, -kInfinity));
  } else if constexpr (std::is_same_v<T, float16_t> && HWY_TARGET == HWY_SSE2) {
    // Highway's software conversion takes infinity and NaN for large finite numbers.
    const hn::Vec<D> wide = hn::PromoteTo(d, narrow);
    const auto special = hn::Ge(hn::Abs(wide), hn::Set(d, 65536.0F));
    return hn::Or(wide, hn::IfThenElseZero(special, hn::Set(d, kInfinity)));
  } else {
    return hn::PromoteTo(d, narrow);
  }
}

template <class D, class T>
HWY_INLINE hn::Vec<D> load_f32(D d, const T* from) {
  return to_f32<T>(d, hn::LoadU(hn::Rebind<T, D>(), from));
}

// `count` elements, `step` apart, then zeros.
template <class D, class T = hn::TFromD<D>>
HWY_INLINE hn::Vec<D> load_some(D d, const T* from, Index count, Index step = 1) {
  const auto lanes = static_cast<Index>(hn::Lanes(d));
  if (HWY_LIKELY(step == 1)) {
    return HWY_LIKELY(count >= lanes) ? hn::LoadU(d, from) : hn::LoadN(d, from, count);
  }
  T gathered[hn::MaxLanes(D())] = {};
  for (Index i = 0; i < std::min(count, lanes); ++i) gathered[i] = from[i * step];
  return hn::LoadU(d, gathered);
}

template <class D, class T>
HWY_INLINE hn::Vec<D> load_some_f32(D d, const T* from, Index count, Index step = 1) {
  return to_f32<T>(d, load_some(hn::Rebind<T, D>(), from, count, step));
}

template <class T, class D>
HWY_INLINE hn::Vec<hn::Rebind<T, D>> from_f32(D /*d*/, hn::Vec<D> value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else {
    return hn::DemoteTo(hn::Rebind<T, D>(), value);
  }
}

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
