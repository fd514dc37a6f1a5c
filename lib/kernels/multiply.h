// Cuts a product into register tiles.
#pragma once

#include "kernels/row_tile.h"
#include "kernels/tile.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {
namespace {  // keeps the tiles' long names out of the archive

HWY_INLINE RowLookahead row_lookahead_for(const Product& product, Index tiles) {
  if (product.next_right == nullptr) return {};
  return {4 * product.right.words.stride, product.depth, ceil_div(kTurn, tiles)};
}

template <class Math>
HWY_INLINE Lookahead lookahead_for(const Product& product, Index tiles) {
  // It stands still if no packed panel lies ahead.
  if (product.unpacked.data != nullptr) return Lookahead::in_order(0);
  const Index pace = ceil_div(kTurn * Math::kRightRows * 4 * lanes(), tiles);
  const Index bytes = panel_bytes<Math>(product);
  const bool two_lines_do = HWY_MAX_BYTES < kCacheLine || pace <= 2 * kCacheLine;
  if (tiles == 1 && product.lead > 0) return Lookahead::by_lead(pace, bytes, product.lead);
  if (tiles > Math::kRightRows && two_lines_do) return Lookahead::in_order(pace);
  // So few rows that memory sets the speed, or with two tiles nearly does. What follows the last
  // panel may be another task's, so a short run looks no further than the next.
  if (tiles == 1 && product.panels.count >= 16) return Lookahead::in_four_panels(pace, bytes);
  if (tiles > 1 && two_lines_do) return Lookahead::in_halves(pace, bytes);
  return Lookahead::in_quarters(pace, bytes);
}

template <class Math, bool kPrefetch, class Right = PanelCursor<Math>, bool kNarrow = false,
          template <Index, Index> class LeftOf = AlongRows,
          class Heights = std::make_index_sequence<kTileRows / Math::kUnitRows>>
struct Tiles;

template <class Math, bool kPrefetch, class Right, bool kNarrow,
          template <Index, Index> class LeftOf, std::size_t... kHeight>
struct Tiles<Math, kPrefetch, Right, kNarrow, LeftOf, std::index_sequence<kHeight...>> {
  using Run = void (*)(const Product&, Range, typename Right::Ahead&, StreamPrefetcher&);
  static constexpr bool kMayPack =
      kPrefetch && !kNarrow && std::is_same_v<Right, PanelCursor<F32TileMath>>;
  static constexpr Index kUnit = Math::kUnitRows;
  static constexpr Run kRuns[] = {
      Tile<Math, LeftOf, Right, std::make_index_sequence<(kHeight + 1) * kUnit>,
           kNarrow>::template run<kPrefetch>...};

  // Tiles of nearly equal height: a short one would leave the multipliers waiting on its few sums.
  static HWY_INLINE void run(const Product& product) {
    const Index first = kMayPack && product.unpacked.data != nullptr ? kTileRows : 0;
    const Index end = round_up(product.rows, kUnit);
    const auto units = static_cast<std::uint64_t>(end - first) / kUnit;
    const std::uint64_t tiles = (units + sizeof...(kHeight) - 1) / sizeof...(kHeight);
    const std::uint64_t height = (units + tiles - 1) / tiles;
    const Index split = first + kUnit * static_cast<Index>((units - tiles * (height - 1)) * height);
    const Index all_tiles = static_cast<Index>(tiles) + first / kTileRows;
    typename Right::Ahead ahead;
    if constexpr (std::is_same_v<Right, StridedCursor>) {
      ahead = row_lookahead_for(product, all_tiles);
    } else if constexpr (kPrefetch) {
      ahead = lookahead_for<Math>(product, all_tiles);
    }
    const Index turns =
        all_tiles * product.panels.count * (product.depth / Math::kStepDepth / kTurn);
    auto upcoming = StreamPrefetcher::over_turns(product.upcoming, turns);
    if (first == 0 && split == end) return kRuns[height - 1](product, {0, split}, ahead, upcoming);
    // Tiles of several kinds must all meet a panel while it is in the cache.
    const auto run_all = [&](const Product& panel) HWY_ATTR {
      if constexpr (kMayPack) {
        using PackingTile = Tile<Math, LeftOf, PackingCursor, std::make_index_sequence<kTileRows>>;
        if (first > 0) PackingTile::template run<true>(panel, {0, first}, ahead, upcoming);
      }
      kRuns[height - 1](panel, {first, split}, ahead, upcoming);
      if (split < end) kRuns[height - 2](panel, {split, end}, ahead, upcoming);
    };
    if constexpr (!kPrefetch) return run_all(product);
    Product rest = product;
    do run_all(rest);
    while (to_next_panel(rest));
  }
};

template <class Math>
constexpr bool kWidensWeights = Math::kRightRows == 1;

// Narrow tiles would not pay for widened weights.
template <class Math>
constexpr bool kHasNarrowTiles = kHasNarrowPanels && !kWidensWeights<Math>;

// On the oldest targets, and those not yet timed, they are not worth their size.
template <class Math>
constexpr bool kHasColumnTiles =
    HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && std::is_same_v<Math, F32Math>;

// With the tiles that prefetch, and take any strides and any number of panels.
template <class Math, template <Index, Index> class LeftOf>
HWY_INLINE void multiply_in_full(const Product& shared) {
  if constexpr (std::is_same_v<Math, F32TileMath>) {
    if (shared.right.words.stride != panel_width())
      return Tiles<Math, true, StridedCursor, false, LeftOf>::run(shared);
  }
  if constexpr (kHasNarrowTiles<Math>) {
    if (shared.narrow) return Tiles<Math, true, PanelCursor<Math>, true, LeftOf>::run(shared);
  }
  Product product = shared;
  if constexpr (Math::kStepDepth == 1) {
    if (!product.left_by_columns) multiply_rows<Math>(product);
    if (product.panels.count == 0) return;
  }
  Tiles<Math, true, PanelCursor<Math>, false, LeftOf>::run(product);
}

// Attention's products mostly need none of that, and its tiles are a little faster without it.
HWY_INLINE bool is_plain(const Product& product) {
  return product.panels.count == 1 && product.next_right == nullptr &&
         product.out.rows.data == nullptr && product.sums.stride == panel_width() &&
         product.right.words.stride == panel_width();
}

template <class Math>
HWY_INLINE void multiply_plain(const Product& shared) {
  if constexpr (kHasNarrowTiles<Math>) {
    if (shared.narrow) return Tiles<Math, false, PanelCursor<Math>, true>::run(shared);
  }
  Tiles<Math, false>::run(shared);
}

template <class Math>
void multiply(const Product& shared) {
  if (shared.rows == 0) return;
  if constexpr (kHasColumnTiles<Math>) {
    if (shared.left_by_columns) return multiply_in_full<Math, DownColumns>(shared);
  }
  if constexpr (Math::kLeftScales) {  // integers serve attention alone
    multiply_plain<Math>(shared);
  } else if constexpr (kWidensWeights<Math>) {  // and these never do
    multiply_in_full<Math, AlongRows>(shared);
  } else {
    is_plain(shared) ? multiply_plain<Math>(shared) : multiply_in_full<Math, AlongRows>(shared);
  }
}

}  // namespace
}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
