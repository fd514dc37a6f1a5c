// Cuts a product into register tiles.
#pragma once

#include "kernels/row_tile.h"
#include "kernels/tile.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {
namespace {  // keeps the tiles' long names out of the archive

template <class Math>
HWY_INLINE Lookahead lookahead_for(Index tiles, Index depth) {
  const Index pace = ceil_div(kTurn * Math::kRightRows * 4 * lanes(), tiles);
  if (tiles > Math::kRightRows) return Lookahead::in_order(pace);
  // So few rows that memory sets the speed.
  return Lookahead::in_quarters(pace,
                                Math::kRightRows * 2 * panel_width() * (depth / Math::kStepDepth));
}

template <class Math, bool kPrefetch, class Heights = std::make_index_sequence<kTileRows>>
struct Tiles;

template <class Math, bool kPrefetch, std::size_t... kHeight>
struct Tiles<Math, kPrefetch, std::index_sequence<kHeight...>> {
  using Run = void (*)(const Product&, Range, Lookahead&, Prefetcher&);
  static constexpr Run kRuns[] = {
      Tile<Math, std::make_index_sequence<kHeight + 1>>::template run<kPrefetch>...};

  // Tiles of nearly equal height: a short one would leave the multipliers waiting on its few sums.
  static HWY_INLINE void run(const Product& product) {
    const auto rows = static_cast<std::uint64_t>(product.rows);
    const std::uint64_t tiles = (rows + kTileRows - 1) / kTileRows;
    const std::uint64_t height = (rows + tiles - 1) / tiles;
    const auto split = static_cast<Index>((rows - tiles * (height - 1)) * height);
    Lookahead ahead;
    if constexpr (kPrefetch) ahead = lookahead_for<Math>(static_cast<Index>(tiles), product.depth);
    Prefetcher upcoming(product.upcoming, static_cast<Index>(tiles) * product.panels.count);
    if (split == product.rows) return kRuns[height - 1](product, {0, split}, ahead, upcoming);
    // With two heights, both must meet a panel while it is in the cache.
    const auto run_both = [&](const Product& panel) HWY_ATTR {
      kRuns[height - 1](panel, {0, split}, ahead, upcoming);
      kRuns[height - 2](panel, {split, product.rows}, ahead, upcoming);
    };
    if constexpr (!kPrefetch) return run_both(product);
    Product rest = product;
    do run_both(rest);
    while (to_next_panel(rest));
  }
};

template <class Math>
void multiply(const Product& shared) {
  if (shared.rows == 0) return;
  // Integers serve attention alone, whose products are all plain.
  if constexpr (!Math::kLeftScales) {
    const bool plain = shared.panels.count == 1 && shared.next_right == nullptr &&
                       shared.out.data == nullptr && shared.sums.stride == panel_width();
    if (!plain) {
      Product product = shared;
      if constexpr (Math::kStepDepth == 1) {
        multiply_rows<Math>(product);
        if (product.panels.count == 0) return;
      }
      return Tiles<Math, true>::run(product);
    }
  }
  Tiles<Math, false>::run(shared);
}

}  // namespace
}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
