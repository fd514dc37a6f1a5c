// Products on AMX. A tile register is 16 rows of 16 words. Registers 0 to 3 hold a 32 x 32 block of
// sums, 4 and 5 the left rows, and 6 and 7 the two halves of the panel. Operands are padded with
// zeros to whole tiles of depth, so one configuration serves every product.
#pragma once

#include "kernels/prefetcher.h"
#include "kernels/tile_config.h"
#include "kernels/tile_results.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

// kUnitWords is the number of words that hold 32 steps of depth.
template <class Unit, Index kUnitWords>
struct Amx {
  static constexpr Index kSide = 16;
  static constexpr Index kBlock = 2 * kSide;
  static constexpr Index kPanelRowBytes = kBlock * 4;

  static void enter() {
    TileConfig config{.palette = 1};
    std::fill_n(config.row_bytes.begin(), 8, kSide * 4);
    std::fill_n(config.rows.begin(), 8, kSide);
    Unit::configure(config);
  }

  template <bool kBothHalves>
  static HWY_INLINE void sum_block(const Matrix left, const Matrix right, Index words,
                                   Lookahead& ahead, const Matrix out) {
    Unit::template zero<0>();
    Unit::template zero<1>();
    Unit::template zero<2>();
    Unit::template zero<3>();
    for (Index word = 0; word < words; word += kSide) {
      Unit::template load<4>(left[0] + word, left.stride * 4);
      Unit::template load<6>(right[word], kPanelRowBytes);
      Unit::template dot_bf16<0, 4, 6>();
      Unit::template load<7>(right[word] + kSide, kPanelRowBytes);
      Unit::template dot_bf16<1, 4, 7>();
      if constexpr (kBothHalves) {
        Unit::template load<5>(left[kSide] + word, left.stride * 4);
        Unit::template dot_bf16<2, 5, 6>();
        Unit::template dot_bf16<3, 5, 7>();
      }
      ahead.fetch_every_line();
    }
    Unit::template store<0>(out[0], out.stride * 4);
    Unit::template store<1>(out[0] + kSide, out.stride * 4);
    if constexpr (kBothHalves) {
      Unit::template store<2>(out[kSide], out.stride * 4);
      Unit::template store<3>(out[kSide] + kSide, out.stride * 4);
    }
  }

  static HWY_INLINE void finish_block(const Product& product, Range rows, const float* block) {
    for (Index row = rows.begin; row < rows.end; ++row, block += kBlock) {
      for (Index lane = 0; lane < kBlock; lane += lanes()) {
        const V dots = scaled<PairMath<bfloat16_t, float>>(product, row, lane, load(block + lane));
        const V sum = finish_vector<kHasQuickMasks>(product, row, lane, dots);
        if (product.extremes) extend(product.extremes, lane, sum);
      }
    }
  }

  // Each block is finished while the tile unit works on the next.
  static HWY_INLINE void multiply_panel(const Product& product, Index blocks,
                                        StreamPrefetcher::Turns& turns) {
    const Index words = ceil_div(product.depth, 32) * kUnitWords;
    const float* next = next_panel(product);
    Lookahead ahead;
    if (next != product.right.words.data) {
      ahead = Lookahead::in_order(ceil_div(kSide * kPanelRowBytes, blocks));
      ahead.start_at(next);
    }
    alignas(kCacheLine) float sums[2][kBlock * kBlock];
    for (Index block = 0; block < blocks; ++block) {
      const Range rows = piece(block, kBlock, product.rows);
      const Matrix left = product.left.words.from(rows.begin, 0);
      const Matrix out = {sums[block % 2], kBlock};
      if (rows.size() > kSide) {
        sum_block<true>(left, product.right.words, words, ahead, out);
      } else {
        sum_block<false>(left, product.right.words, words, ahead, out);
      }
      turns.next();
      if (block > 0)
        finish_block(product, piece(block - 1, kBlock, product.rows), sums[1 - block % 2]);
    }
    finish_block(product, piece(blocks - 1, kBlock, product.rows), sums[(blocks - 1) % 2]);
  }

  static void multiply(const Product& shared) {
    Product product = shared;  // a copy, which the stores cannot alias
    const Index blocks = ceil_div(product.rows, kBlock);
    if (blocks == 0) return;
    auto upcoming = StreamPrefetcher::over_turns(product.upcoming, blocks * product.panels.count);
    StreamPrefetcher::Turns turns(upcoming);
    do multiply_panel(product, blocks, turns);
    while (to_next_panel(product));
  }

  static constexpr Arithmetic with(const Format& left, const Format& right, float error) {
    return {.left = left,
            .right = right,
            .multiply = multiply,
            .error = error,
            .enter = enter,
            .leave = Unit::release,
            .writes_bf16 = kHasQuickMasks};
  }
};

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
