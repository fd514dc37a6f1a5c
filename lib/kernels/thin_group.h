// What the two thin tiles share: a group of right rows, and how those are loaded.
#pragma once

#include "kernels/outer_product.h"
#include "kernels/prefetcher.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

// The right rows that the parts take together.
struct Group {
  const std::byte* const* right;  // at least kDotGroup, of which those past `count` are spare
  Index first;
  Index count;
};

template <class T>
HWY_INLINE V load_wide(const T* from) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (std::is_same_v<T, bfloat16_t>) {
    // One shuffle, where a zero extension and a shift would take two slots from the multipliers.
    // Its pattern stays in memory, because the sums and operands fill all sixteen registers.
    alignas(32) static constexpr std::array<std::uint32_t, 8> kOrder = {
        0x01008080, 0x03028080, 0x05048080, 0x07068080,
        0x09088080, 0x0B0A8080, 0x0D0C8080, 0x0F0E8080};
    V wide;
    asm("vbroadcasti128 %1, %0\n\tvpshufb %2, %0, %0"
        : "=x"(wide.raw)
        : "m"(*reinterpret_cast<const char (*)[16]>(from)), "m"(kOrder));
    return wide;
  }
#endif
  return load_f32(kFloats, from);
}

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
