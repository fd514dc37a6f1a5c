// Products for a few rows, which run at the speed of memory: decode, and GEMM with few rows. The
// big operand is read once, where it lies, and widened in registers.
#pragma once

#include "kernels/thin_dot.h"
#include "kernels/thin_mix.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

constexpr Index kThinRows = kManyRegisters ? 8 : 6;

template <class T, class Heights = std::make_index_sequence<kThinRows>>
struct Thin;

template <class T, std::size_t... kHeight>
struct Thin<T, std::index_sequence<kHeight...>> {
  using Run = void (*)(const Group&, const ThinPart&, StreamPrefetcher&);

  static constexpr Index dot_columns(Index rows) { return std::min<Index>(columns_for(rows), 4); }
  static constexpr Index mix_vectors(Index rows) { return rows == 1 ? 8 : dot_columns(rows); }

  static HWY_INLINE ThinPart slice(ThinPart part, Range rows) {
    part.left = part.left.from(rows.begin, 0);
    part.rows = rows.size();
    part.sums = part.sums.from(rows.begin, 0);
    if (part.carry != nullptr) part.carry += rows.begin;
    return part;
  }

  // Hands each group of right rows to each part. A right row has its own column in `by_right_row`,
  // which is the sums or the left operand, or shares it with kSharing - 1 others.
  template <Index kSharing = 1>
  static HWY_INLINE void run(const ThinProduct& product, const Run* tiles,
                             Matrix ThinPart::* by_right_row) {
    const Rows right = product.right;
    const Index size = product.group;
    Index work_per_row = 0;
    for (const ThinPart& part : product.parts) work_per_row += part.rows * part.length;
    StreamPrefetcher ahead(product.upcoming, work_per_row);
    const bool listed = right.table != nullptr && right.skip == 0;
    std::array<const std::byte*, kLargestMixGroup> rows;
    for (Index first = 0; first < right.count; first += size) {
      Group group = {rows.data(), first, std::min(size, right.count - first)};
      const Index padded = std::max(group.count, kDotGroup);
      if (listed && first + padded <= right.count) {
        group.right = right.table + first;
      } else {
        for (Index j = 0; j < padded; ++j) rows[j] = right[first + std::min(j, group.count - 1)];
      }
      ahead.move_to(first);
      for (const ThinPart& part : product.parts) {
        // Passes of nearly equal height.
        for (Index row = 0, height = 0; row < part.rows; row += height) {
          height = kNextHeight[part.rows - row];
          ThinPart pass = slice(part, {row, row + height});
          (pass.*by_right_row).data += first / kSharing;
          tiles[height - 1](group, pass, ahead);
        }
      }
    }
  }

  static constexpr auto kNextHeight = [] {
    std::array<std::uint8_t, kMostThinRows + 1> heights{};
    for (Index rows = 1; rows <= kMostThinRows; ++rows) {
      heights[rows] = ceil_div(rows, ceil_div(rows, kThinRows));
    }
    return heights;
  }();

  template <class Math = F32Math>
  static void dot(const ThinProduct& product) {
    static constexpr Run kTiles[] = {
        DotTile<T, Math, kHeight + 1, dot_columns(kHeight + 1)>::run...};
    run(product, kTiles, &ThinPart::sums);
  }

  template <class Math = F32Math>
  static void mix(const ThinProduct& product) {
    static constexpr Run kTiles[] = {
        MixTile<T, Math, kHeight + 1, mix_vectors(kHeight + 1)>::run_or_narrower...};
    run<Math::kStepDepth>(product, kTiles, &ThinPart::left);
  }
};

template <class T>
struct DotRows {
  static void run(const ThinProduct& product) { Thin<T>::dot(product); }
};
template <class T>
struct MixRows {
  static void run(const ThinProduct& product) { Thin<T>::mix(product); }
};

inline void dot_rows(const ThinProduct& product) { for_type<DotRows>(product.right.type, product); }
inline void mix_rows(const ThinProduct& product) { for_type<MixRows>(product.right.type, product); }

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
