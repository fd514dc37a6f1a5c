// The tile for up to three left rows. Against one panel they would have too few sums to keep the
// multipliers busy, so it takes several panels at once. Its bits are those of the ordinary tile.
#pragma once

#include "kernels/outer_product.h"
#include "kernels/tile_results.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {
namespace {  // keeps the tiles' long names out of the archive

// In bytes. The hardware prefetches long streams too, and a longer lead slows them down.
constexpr Index kStreamLead = 384;

template <class Math, Index kRows, Index kPanels,
          class Sums = std::make_index_sequence<2 * kRows * kPanels>>
struct RowTile;

template <class Math, Index kRows, Index kPanels, std::size_t... kSum>
struct RowTile<Math, kRows, kPanels, std::index_sequence<kSum...>> {
  using Shape = OuterProduct<kRows, 2 * kPanels>;
  using Panels = RowCursor<kPanels>;
  static constexpr Index kUnit = Math::kUnitRows;

  template <int kStep>
  static HWY_INLINE void step(const Matrix left, const Panels& panels, Each<kSum>&... sum) {
    const auto load_right = [&](Index column) HWY_ATTR {
      return Math::template load_right<kStep>(panels[column / 2], column % 2 * lanes());
    };
    const auto load_left = [&](Index row) HWY_ATTR {
      return splat(left[round_down(row, kUnit)][kStep * kUnit + row % kUnit]);
    };
    Shape::add(load_left, load_right, sum...);
  }

  static HWY_INLINE void prefetch_ahead_of(const Panels& panels) {
    for (Index panel = 0; panel < kPanels; ++panel) {
      for (Index at = 0; at < Math::kRightRows * 8 * lanes(); at += kCacheLine) {
        prefetch(address_of(panels[panel]) + kStreamLead + at);
      }
    }
  }

  static HWY_INLINE void finish(Product product, Index row, Index panel, Index lane, V sum) {
    skip_panels(product, panel);
    finish_vector<Math::kWritesBf16>(product, row, lane, sum);
  }

  static HWY_INLINE void sum(const Product& product, Index apart, Index lane, Each<kSum>... sum) {
    Matrix left = product.left.words;
    Panels panels({Math::strip(product.right.words.data, lane), apart * product.panels.right_gap});
    for (const float* end = left.data + kUnit * round_down(product.depth, 2); left.data != end;
         left.data += 2 * kUnit) {
      step<0>(left, panels, sum...);
      panels.advance(0);  // or the first step's loads would be kept in registers
      step<1>(left, panels, sum...);
      prefetch_ahead_of(panels);
      panels.advance(Math::kRightRows * panel_width());
    }
    if (product.depth % 2 != 0) step<0>(left, panels, sum...);
    (finish(product, Shape::row(kSum), Shape::column(kSum) / 2 * apart,
            lane + Shape::column(kSum) % 2 * lanes(), sum),
     ...);
  }

  // Takes as many of the product's panels as make whole tiles. A tile's panels lie far apart, so
  // that each goes on a long stream from memory.
  static HWY_NOINLINE void run(Product& shared) {
    Product product = shared;  // a copy, which the stores cannot alias
    const Index tiles = product.panels.count / kPanels;
    for (Index tile = 0; tile < tiles; ++tile, skip_panels(product, 1)) {
      // The ordinary tile's first step multiplies, which is the same as adding to -0.
      for (Index lane = 0; lane < panel_width(); lane += 2 * lanes()) {
        sum(product, tiles, lane, (void(kSum), splat(-0.0F))...);
      }
    }
    skip_panels(shared, tiles * kPanels);
  }
};

// Leaves in `product` the panels that it does not take.
template <class Math>
HWY_INLINE void multiply_rows(Product& product) {
  if (product.rows == 1) RowTile<Math, 1, 4>::run(product);
  if (product.rows == 2) RowTile<Math, 2, 3>::run(product);
  if (product.rows == 3) RowTile<Math, 3, 2>::run(product);
}

}  // namespace
}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
