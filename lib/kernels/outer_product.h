// One step of a register tile of any shape.
#pragma once

#include "kernels/tile_math.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

// The widest tile of this height whose sums, shorter side and one more vector fit the registers.
constexpr Index columns_for(Index rows) {
  return std::max((kRegisters - 1) / (rows + 1), (kRegisters - 1 - rows) / rows);
}

// Skips its arguments all at once, which compiles faster than a call for each.
template <class Vector, class Skipped>
struct After;

template <class Vector, std::size_t... kSkipped>
struct After<Vector, std::index_sequence<kSkipped...>> {
  template <std::size_t>
  using Any = Vector;
  template <class... Rest>
  static HWY_INLINE Vector take(Any<kSkipped>... /*skipped*/, Vector next, Rest... /*rest*/) {
    return next;
  }
};

template <std::size_t kIndex, class Vector, class... Rest>
HWY_INLINE Vector nth(Vector first, Rest... rest) {
  return After<Vector, std::make_index_sequence<kIndex>>::take(first, rest...);
}

template <Index kRows, Index kColumns, class Sums = std::make_index_sequence<kRows * kColumns>,
          class Held = std::make_index_sequence<std::min(kRows, kColumns)>>
struct OuterProduct;

// The shorter side is held in registers, and the longer passes through one.
template <Index kRows, Index kColumns, std::size_t... kSum, std::size_t... kHeld>
struct OuterProduct<kRows, kColumns, std::index_sequence<kSum...>, std::index_sequence<kHeld...>> {
  static constexpr bool kHoldsRows = kRows < kColumns;

  static constexpr Index row(Index sum) { return kHoldsRows ? sum % kRows : sum / kColumns; }
  static constexpr Index column(Index sum) { return kHoldsRows ? sum / kRows : sum % kColumns; }

  static constexpr Index sum_at(Index row, Index column) {
    return kHoldsRows ? column * kRows + row : row * kColumns + column;
  }

  // Adds left(row(i)) * right(column(i)) to each sum i. A first step sets the sums instead, since
  // zeroing them just after the last tile's stores would hold the multipliers up.
  template <bool kFirst = false, class Math = F32Math, class Left, class Right>
  static HWY_INLINE void add(const Left& left, const Right& right, Each<kSum>&... sum) {
    if constexpr (kHoldsRows) {
      pass<kFirst, Math>(right, sum..., left(kHeld)...);
    } else {
      pass<kFirst, Math>(left, sum..., right(kHeld)...);
    }
  }

 private:
  template <bool kFirst, class Math, class Load>
  static HWY_INLINE void pass(const Load& load_next, Each<kSum>&... sum, Each<kHeld>... held) {
    constexpr std::size_t kCount = sizeof...(kHeld);
    V passing = hn::Zero(kFloats);
    ((passing = kSum % kCount == 0 ? load_next(kSum / kCount) : passing,
      sum = pinned<kSum>(kFirst ? Math::mul(passing, nth<kSum % kCount>(held...))
                                : Math::mul_add(passing, nth<kSum % kCount>(held...), sum))),
     ...);
  }
};

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
