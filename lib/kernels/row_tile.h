// The tile for one or two left rows. Against one panel they would have too few sums to keep the
// multipliers busy, so it takes several panels at once.
#pragma once

#include "kernels/prefetcher.h"
#include "kernels/tile_math.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

template <class Math, Index kRows, class Indices = std::make_index_sequence<2 * kRowPanels>>
struct RowTile;

template <class Math, Index kRows, std::size_t... kSum>
struct RowTile<Math, kRows, std::index_sequence<kSum...>> {
  static constexpr Index kPanels = kRowPanels / kRows;

  static constexpr Index row_of(Index sum) { return sum % kRows; }
  static constexpr Index panel_of(Index sum) { return sum / kRows / 2; }
  static HWY_INLINE Index lane_of(Index sum) { return sum / kRows % 2 * lanes(); }

  template <int kStep, std::size_t kIndex>
  static HWY_INLINE V step(const Matrix left, const Matrix panels, V sum) {
    const V weights = Math::template load_right<kStep>(panels[panel_of(kIndex)], lane_of(kIndex));
    return pinned<kIndex>(Math::mul_add(splat(left[row_of(kIndex)][kStep]), weights, sum));
  }

  // A tile's first step multiplies, which is the same as adding to -0.
  static HWY_INLINE void sum(const Product& product, const PanelGaps& gaps, Matrix panels,
                             Index lane, Lookahead& ahead, Each<kSum>... sum) {
    Matrix left = product.left.words;
    for (const float* end = left.data + round_down(product.depth, 2); left.data != end;
         left.data += 2) {
      ((sum = step<0, kSum>(left, panels, sum)), ...);
      panels.data = opaque(panels.data);
      ((sum = step<1, kSum>(left, panels, sum)), ...);
      if constexpr (kRows > 1) ahead.fetch();  // one row does better without
      panels.data += Math::kRightRows * panel_width();
    }
    if (product.depth % 2 != 0) ((sum = step<0, kSum>(left, panels, sum)), ...);
    (finish(of_panel(product, gaps, panel_of(kSum)), row_of(kSum), lane + lane_of(kSum), sum), ...);
  }

  static HWY_INLINE void finish(const Product& product, Index row, Index lane, V sum) {
    put_sum(product, row, lane, new_sum<Math>(product, row, lane, sum));
  }

  static HWY_INLINE Product of_panel(Product product, const PanelGaps& gaps, Index panel) {
    product.sums.data += panel * gaps.sums;
    if (product.out.data != nullptr) product.out.data += panel * panel_width();
    if (product.offsets != nullptr) product.offsets += panel * panel_width();
    return product;
  }

  static void run(const Product& product, const PanelGaps& gaps) {
    const Matrix panels = {product.right.words.data, gaps.right};
    // Each of the next panels is a stream.
    Lookahead ahead = {.at = address_of(panels.data) + 4 * kRowPanels * gaps.right,
                       .gap = 4 * gaps.right,
                       .pace = 8 * Math::kRightRows * lanes() / kRows,
                       .four_streams = true};
    for (Index panel = 0; panel < kRowPanels; panel += kPanels) {
      for (Index lane = 0; lane < panel_width(); lane += 2 * lanes()) {
        sum(of_panel(product, gaps, panel), gaps, {Math::strip(panels[panel], lane), gaps.right},
            lane, ahead, (void(kSum), splat(-0.0F))...);
      }
    }
  }
};

// With f32 weights, two rows wait for memory anyway.
template <class Math>
constexpr Index kFewRows = Math::kRightRows == 1 ? 2 : 1;

template <class Math>
void multiply_rows(const Product& product, const PanelGaps& gaps) {
  if (product.rows == 1) return RowTile<Math, 1>::run(product, gaps);
  RowTile<Math, kFewRows<Math>>::run(product, gaps);
}

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
