// The thin tile for dot products of bf16 pairs. Those are so short that summing whole vectors of
// lanes would take as long as multiplying. So several left rows share each vector, side by side,
// and a few words of a right row are repeated across it.
#pragma once

#include "kernels/thin_dot.h"

#if ATTNKIT_WIDE_ZEN

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {
namespace {  // keeps the tiles' long names out of the archive

constexpr Index kPairDotRows = 12;

// The rows that share each vector of a pass. Four leave fewer lanes to sum, but take more loads.
constexpr Index rows_per_vector(Index height) { return height <= kPairDotRows / 2 ? 2 : 4; }
constexpr Index pair_dot_height(Index rows) { return even_height(rows, kPairDotRows, 4); }

// The rows that share a vector take turns, each with its part of one, in the room that they would
// take apart. A pass's last vector is filled up with copies of its last row.
template <Index kSharing>
HWY_INLINE void pack_pass(const Rows& source, const Matrix packed) {
  const hn::FixedTag<float, hn::MaxLanes(kFloats) / kSharing> share;
  const Index step = lanes() / kSharing;
  const Index words = source.length / 2;
  for (Index row = 0; row < round_up(source.count, kSharing); ++row) {
    const float* from = as<float>(source[std::min(row, source.count - 1)]);
    float* to = packed[round_down(row, kSharing)] + row % kSharing * step;
    for (Index k = 0; k < words; k += step) {
      hn::StoreU(load_some(share, from + k, words - k), share, to + kSharing * k);
    }
  }
}

inline float pack_side_by_side(const Rows& source, Depth /*depth*/, float /*factor*/,
                               const Operand& packed, float* /*work*/) {
  for (Index first = 0, height = 0; first < source.count; first += height) {
    height = pair_dot_height(source.count - first);
    const Rows pass = source.slice({first, first + height});
    const Matrix to = packed.words.from(first, 0);
    rows_per_vector(height) == 2 ? pack_pass<2>(pass, to) : pack_pass<4>(pass, to);
  }
  return 0;
}

// A single vector of rows waits for memory, which delivers most if each column is one stream.
constexpr Index pair_dot_columns(Index vectors) { return vectors == 1 ? 4 : kPairDotColumns; }

// A tile sums the lanes inside each block of four. Going across blocks is slow enough to hold up
// the next tile, so that waits for a whole group.
template <Index kSharing, Index kVectors,
          class Sums = std::make_index_sequence<kVectors * pair_dot_columns(kVectors)>>
struct PairDotTile;

template <Index kSharing, Index kVectors, std::size_t... kSum>
struct PairDotTile<kSharing, kVectors, std::index_sequence<kSum...>> {
  static constexpr Index kColumns = pair_dot_columns(kVectors);
  using Shape = OuterProduct<kVectors, kColumns>;
  static constexpr Index kLanes = hn::MaxLanes(kFloats);
  static constexpr Index kStep = kLanes / kSharing;

  static HWY_INLINE V repeated(const float* words) {
    if constexpr (kStep == 4) return hn::LoadDup128(kFloats, words);
    return V{_mm512_broadcast_f32x8(_mm256_loadu_ps(words))};
  }
  static HWY_INLINE V repeated(const float* words, Index count) {
    const auto places = hn::And(hn::Iota(kWords, 0), hn::Set(kWords, kStep - 1));
    return hn::TableLookupLanes(hn::LoadN(kFloats, words, count),
                                hn::IndicesFromVec(kFloats, places));
  }

  // For each vector of rows and four columns, a vector whose blocks have those columns' totals.
  template <Index kFirst = 0>
  static HWY_INLINE void put_blocks(float* blocks, Each<kSum>... sum) {
    const auto add_two = [](V first, V second) HWY_ATTR {
      return hn::Add(hn::InterleaveLower(kFloats, first, second),
                     hn::InterleaveUpper(kFloats, first, second));
    };
    constexpr Index kVector = kFirst / kColumns;
    constexpr Index kColumn = kFirst % kColumns;
    put(halve(add_two(nth<Shape::sum_at(kVector, kColumn)>(sum...),
                      nth<Shape::sum_at(kVector, kColumn + 1)>(sum...)),
              add_two(nth<Shape::sum_at(kVector, kColumn + 2)>(sum...),
                      nth<Shape::sum_at(kVector, kColumn + 3)>(sum...))),
        blocks);
    if constexpr (kFirst + 4 < kVectors * kColumns) put_blocks<kFirst + 4>(blocks + kLanes, sum...);
  }

  static HWY_INLINE void finish(const float* blocks, const Matrix sums, Index rows, V factor) {
    // The lower half of `both` starts with the first row's sums, and the upper with the second's.
    const auto put_rows = [&](V both, Index first, Index second) HWY_ATTR {
      const hn::Half<Floats> half;
      const auto put_row = [&](auto values, Index row) HWY_ATTR {
        const hn::FixedTag<float, kColumns> columns;
        if (row > kSharing * (kVectors - 1) && row >= rows) return;
        hn::StoreU(hn::ResizeBitCast(columns, values), columns, sums[row]);
      };
      both = hn::Mul(both, factor);
      put_row(hn::LowerHalf(half, both), first);
      put_row(hn::UpperHalf(half, both), second);
    };
    if constexpr (kColumns == 4) {
      return put_rows(hn::Add(load(blocks), hn::SwapAdjacentBlocks(load(blocks))), 0, 1);
    }
    HWY_UNROLL(3)
    for (Index row = 0; row < kSharing * kVectors; row += kSharing, blocks += 2 * kLanes) {
      const V early = load(blocks);
      const V late = load(blocks + kLanes);
      const V even = hn::TwoTablesLookupLanes(kFloats, early, late, block_order<0, 4, 2, 6>());
      const V odd = hn::TwoTablesLookupLanes(kFloats, early, late, block_order<1, 5, 3, 7>());
      if constexpr (kSharing == 2) {
        put_rows(hn::Add(even, odd), row, row + 1);
      } else {
        put_rows(even, row, row + 2);
        put_rows(odd, row + 1, row + 3);
      }
    }
  }

  template <bool kRagged>
  static HWY_INLINE void dot(const ThinPart& part, const std::byte* const* rows, float* blocks,
                             auto& ahead, Each<kSum>... sum) {
    const std::byte* right[kColumns];
    for (Index j = 0; j < kColumns; ++j) right[j] = rows[j];
    RowCursor<kVectors> left({part.left.data, kSharing * part.left.stride});
    const Index work_per_word = part.rows * kColumns;
    Index at = part.skip;  // in bytes
    const Index end = at + 4 * part.length;
    const auto step = [&](Index i, auto... count) HWY_ATTR __attribute__((always_inline)) {
      Shape::template add<false, Bf16PairMath>(
          [&](Index vector) HWY_ATTR { return load(left[vector] + i * kLanes); },
          [&](Index j)
              HWY_ATTR { return repeated(as<float>(right[j] + at) + i * kStep, count...); },
          sum...);
    };
    if constexpr (!kRagged) HWY_ASSUME(at != end);
    while (kRagged ? at + 4 * kLanes <= end : at != end) {
      ahead.advance(work_per_word * kLanes);
      HWY_UNROLL(4)
      for (Index i = 0; i < kSharing; ++i) step(i);
      left.advance(kSharing * kLanes);
      at = opaque(at + 4 * kLanes);
    }
    if constexpr (kRagged) {
      ahead.advance(work_per_word * (end - at) / 4);
      for (; at + 4 * kStep <= end; at = opaque(at + 4 * kStep), left.advance(kLanes)) step(0);
      if (at < end) step(0, (end - at) / 4);
    }
    put_blocks(blocks, sum...);
  }

  // Rows that end inside a vector have code of their own, which would take registers from others.
  template <bool kRagged>
  static HWY_NOINLINE void run_tiles(const Group& group, const ThinPart& part, auto& ahead) {
    constexpr Index kPerColumn = kVectors * kLanes / 4;
    HWY_ALIGN_MAX float blocks[kLargestGroup * kPerColumn];
    const Index count = group.count;
    for (Index first = 0; first < count; first += kColumns) {
      dot<kRagged>(part, group.right + first, blocks + first * kPerColumn, ahead,
                   (void(kSum), hn::Zero(kFloats))...);
    }
    const Matrix sums = part.sums.from(0, group.first);
    const Index rows = part.rows;
    const V factor = splat(part.factor);
    for (Index first = 0; first < count; first += kColumns) {
      finish(blocks + first * kPerColumn, sums.from(0, first), rows, factor);
    }
  }

  static void run(const Group& group, const ThinPart& part, auto& ahead) {
    if (part.length > 0 && part.length % kLanes == 0) return run_tiles<false>(group, part, ahead);
    run_tiles<true>(group, part, ahead);
  }
};

template <Index kHeight, Index kSharing = rows_per_vector(kHeight)>
using PairDotTileOf = PairDotTile<kSharing, ceil_div(kHeight, kSharing)>;

}  // namespace
}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
