// What the thin tiles share: a group of right rows, and how those are loaded.
#pragma once

#include "kernels/outer_product.h"
#include "kernels/prefetcher.h"

// Where tiles multiply bf16 without widening it. On Intel's CPUs, which have AMX, that is slower.
#if HWY_TARGET == HWY_AVX3_ZEN4 && !defined(ATTNKIT_TILE_UNIT)
#define ATTNKIT_WIDE_ZEN 1
#else
#define ATTNKIT_WIDE_ZEN 0
#endif

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

constexpr Index kGroupPadding = 16;
static_assert(kDotGroup <= kGroupPadding && kGroupPadding % kPairDotColumns == 0);

// The right rows that the parts take together.
struct Group {
  const std::byte* const* right;  // with spare ones, up to a multiple of kGroupPadding
  Index first;
  Index count;

  Index padded_count() const { return round_up(count, kGroupPadding); }
};

// The first of the fewest passes of nearly equal height, in whole units, that take so many rows.
constexpr Index even_height(Index rows, Index most, Index unit) {
  return std::min(rows, round_up(ceil_div(rows, ceil_div(rows, most)), unit));
}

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

#if ATTNKIT_WIDE_ZEN

using Bf16PairMath = PairMath<bfloat16_t, float>;

// For TwoTablesLookupLanes: these blocks of four lanes, of the eight that two vectors have.
template <std::uint32_t... kBlock>
HWY_INLINE auto block_order() {
  static constexpr auto kOrder = [] {
    std::array<std::uint32_t, 16> order{};
    for (std::uint32_t i = 0; i < 16; ++i) order[i] = 4 * std::array{kBlock...}[i / 4] + i % 4;
    return order;
  }();
  return hn::SetTableIndices(kFloats, kOrder.data());
}

#endif

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
