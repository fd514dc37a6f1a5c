// The thin tile for weighted sums of bf16 rows. A left word holds the weights of two right rows,
// whose elements are paired up in registers.
#pragma once

#include "kernels/thin_group.h"

#if ATTNKIT_WIDE_ZEN

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {
namespace {  // keeps the tiles' long names out of the archive

// The quickest shuffles stay inside blocks of 128 bits. So while a product runs, a panel's two
// vectors of sums have the even and the odd blocks of its columns.
inline void separate_blocks(const ThinPart& part) {
  const auto even = block_order<0, 2, 4, 6>();
  const auto odd = block_order<1, 3, 5, 7>();
  for (Index row = 0; row < part.rows; ++row) {
    for (float* at = part.sums[row]; at < part.sums[row] + part.length; at += panel_width()) {
      const auto carried = [&](const float* old) HWY_ATTR {
        return part.carry != nullptr ? hn::Mul(load(old), splat(part.carry[row])) : splat(0);
      };
      const V first = carried(at);
      const V second = carried(at + lanes());
      put(hn::TwoTablesLookupLanes(kFloats, first, second, even), at);
      put(hn::TwoTablesLookupLanes(kFloats, first, second, odd), at + lanes());
    }
  }
}

inline void rejoin_blocks(const ThinPart& part) {
  const auto first = block_order<0, 4, 1, 5>();
  const auto second = block_order<2, 6, 3, 7>();
  for (Index row = 0; row < part.rows; ++row) {
    for (float* at = part.sums[row]; at < part.sums[row] + part.length; at += panel_width()) {
      const V even = load(at);
      const V odd = load(at + lanes());
      put(hn::TwoTablesLookupLanes(kFloats, even, odd, first), at);
      put(hn::TwoTablesLookupLanes(kFloats, even, odd, second), at + lanes());
    }
  }
}

// kRows left rows against kPanels panels of each right row. A single one may be ragged.
template <Index kRows, Index kPanels, class Sums = std::make_index_sequence<2 * kRows * kPanels>>
struct PairMixTile;

template <Index kRows, Index kPanels, std::size_t... kSum>
struct PairMixTile<kRows, kPanels, std::index_sequence<kSum...>> {
  using Shape = OuterProduct<kRows, 2 * kPanels>;
  using Halves = hn::Repartition<std::uint16_t, Floats>;
  static constexpr bool kRagged = kPanels == 1;
  static constexpr Index kWidth = 2 * kPanels * hn::MaxLanes(kFloats);

  template <bool kAlone>
  static HWY_INLINE void step(const RowCursor<kRows>& left, Index word,
                              const std::byte* const* right, Index skip, hn::Mask<Halves> inside,
                              Each<kSum>&... sum) {
    const auto load_left = [&](Index row) HWY_ATTR __attribute__((always_inline)) {
      const V weights = splat(left[row][word]);
      return kAlone ? from_bits(hn::And(bits_of(weights), hn::Set(kWords, 0xFFFF))) : weights;
    };
    const auto load_panel = [&](Index row, Index panel) HWY_ATTR __attribute__((always_inline)) {
      const auto* from = as<std::uint16_t>(right[2 * word + row] + skip) + panel * panel_width();
      auto values = kRagged ? hn::MaskedLoad(inside, Halves(), from) : hn::LoadU(Halves(), from);
      asm("" : "+v"(values.raw));  // or each of its two uses loads it again
      return values;
    };
    V pairs[2 * kPanels];
    for (Index panel = 0; panel < kPanels; ++panel) {
      const auto first = load_panel(0, panel);
      const auto second = kAlone ? hn::Zero(Halves()) : load_panel(1, panel);
      pairs[2 * panel] = hn::BitCast(kFloats, hn::InterleaveLower(Halves(), first, second));
      pairs[2 * panel + 1] = hn::BitCast(kFloats, hn::InterleaveUpper(Halves(), first, second));
    }
    Shape::template add<false, Bf16PairMath>(
        load_left, [&](Index vector) HWY_ATTR { return pairs[vector]; }, sum...);
  }

  static HWY_INLINE float* at(const RowCursor<kRows>& sums, Index sum) {
    return sums[Shape::row(sum)] + Shape::column(sum) * lanes();
  }

  static HWY_INLINE void mix(const Group& group, const ThinPart& part, Index column, auto& ahead,
                             Each<kSum>... sum) {
    RowCursor<kRows> left(part.left.from(0, group.first / 2));
    const std::byte* const* right = group.right;
    const Index skip = part.skip + 2 * column;
    const Index width = std::min(kWidth, part.length - column);
    const auto inside = hn::FirstN(Halves(), width);
    constexpr bool kFetchesTwice = kPanels > 2;  // for no more than eight lines at a time
    const Index work = (kFetchesTwice ? 2 : 4) * kRows * (kRagged ? width : kWidth);
    for (const auto* const end = right + (group.count & -4); right != end; right += 4) {
      ahead.advance(work);
      step<false>(left, 0, right, skip, inside, sum...);
      if constexpr (kFetchesTwice) ahead.advance(work);
      step<false>(left, 1, right, skip, inside, sum...);
      left.advance(2);
    }
    if (const Index rest = group.count % 4; HWY_UNLIKELY(rest != 0)) {
      if (rest >= 2) step<false>(left, 0, right, skip, inside, sum...);
      if (rest != 2) step<true>(left, rest / 2, right, skip, inside, sum...);
    }
    const RowCursor<kRows> sums(part.sums.from(0, column));
    (put(sum, at(sums, kSum)), ...);
  }

  static HWY_NOINLINE void run_from(Index column, const Group& group, const ThinPart& part,
                                    auto& shared_ahead) {
    auto ahead = shared_ahead;  // a copy, which the stores cannot alias
    for (; column + (kRagged ? 1 : kWidth) <= part.length; column += kWidth) {
      const RowCursor<kRows> sums(part.sums.from(0, column));
      mix(group, part, column, ahead, load(at(sums, kSum))...);
    }
    shared_ahead.resume(ahead);
    if constexpr (!kRagged) {
      if (column < part.length)
        PairMixTile<kRows, kPanels / 2>::run_from(column, group, part, shared_ahead);
    }
  }

  static void run(const Group& group, const ThinPart& part, auto& ahead) {
    run_from(0, group, part, ahead);
  }
};

template <Index kHeight>
using PairMixTileOf = PairMixTile<kHeight, kHeight <= 2 ? 4 : 2>;
constexpr Index pair_mix_height(Index rows) { return even_height(rows, 6, 1); }

}  // namespace
}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
