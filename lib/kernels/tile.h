// The register tile that GEMM and attention share: up to kTileRows left rows, each broadcast
// against the two vectors of a right panel. A `Math` says what the words mean.
#pragma once

#include "kernels/left_cursor.h"
#include "kernels/outer_product.h"
#include "kernels/right_cursor.h"
#include "kernels/tile_results.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {
namespace {  // keeps the tiles' long names out of the archive

// Two sums a row, two right vectors and a broadcast must fit the registers.
constexpr Index kTileRows = kManyRegisters ? 12 : 6;
// The steps in one turn of a tile's loop. On x86 its own instructions take the multipliers' ports.
constexpr Index kTurn = HWY_ARCH_X86 ? 4 : 2;

// If kNarrow, the second vector's sums are never used, so the compiler drops their arithmetic.
template <class Math, template <Index, Index> class LeftOf, class Right, class Indices,
          bool kNarrow = false>
struct Tile;

template <class Math, template <Index, Index> class LeftOf, class Right, std::size_t... kRow,
          bool kNarrow>
struct Tile<Math, LeftOf, Right, std::index_sequence<kRow...>, kNarrow> {
  static constexpr Index kRows = sizeof...(kRow);
  static constexpr Index kUnit = Math::kUnitRows;
  template <std::size_t>
  using Sum = hn::Vec<typename Math::Sums>;

  // The first step sets the sums. Zeroing them just after the last tile's stores would hold the
  // multipliers up.
  template <bool kFirst, std::size_t kOfRow>
  static HWY_INLINE void step_row(V broadcast, V right_low, V right_high, Sum<0>& low,
                                  Sum<0>& high) {
    if constexpr (kFirst || !Math::kFused) {
      const auto low_product = Math::mul(broadcast, right_low);
      const auto high_product = Math::mul(broadcast, right_high);
      low = pinned<2 * kOfRow>(kFirst ? low_product : hn::Add(low, low_product));
      high = pinned<2 * kOfRow + 1>(kFirst ? high_product : hn::Add(high, high_product));
    } else {
      low = pinned<2 * kOfRow>(Math::mul_add(broadcast, right_low, low));
      high = pinned<2 * kOfRow + 1>(Math::mul_add(broadcast, right_high, high));
    }
  }

  using Left = LeftOf<kRows, kUnit>;
  using Ahead = Right::Ahead;
  using Results = TileResults<std::index_sequence<kRow...>, kNarrow, Math::kWritesBf16>;
  template <int kStep, bool kFirst = false>
  static HWY_INLINE void step(Left& left, Right& right, Sum<kRow>&... low, Sum<kRow>&... high) {
    V right_low;
    V right_high;
    [[maybe_unused]] const float* const row = right.template f32_row<kStep>();
    right.template read<kStep>(right_low, right_high);
    if constexpr (kUnit == 1) {
      (step_row<kFirst, kRow>(splat(*left.at(kRow, kStep)), right_low, right_high, low, high), ...);
    } else {
      // A pair's first sums take both rows' even lanes, and its second sums their odd lanes.
      V odd_low;
      V odd_high;
      V pair;
      Math::load_doubled(row, right_low, odd_low);
      Math::load_doubled(row + lanes(), right_high, odd_high);
      ((kRow % 2 == 0 ? step_row<kFirst, kRow>(pair = Math::splat_pair(left.at(kRow, kStep)),
                                               right_low, right_high, low, high)
                      : step_row<kFirst, kRow>(pair, odd_low, odd_high, low, high)),
       ...);
    }
    left.end_step();
  }

  template <int kStep, bool kFirst = false>
  static HWY_INLINE void two_steps(Left& left, Right& right, Sum<kRow>&... low,
                                   Sum<kRow>&... high) {
    step<kStep, kFirst>(left, right, low..., high...);
    step<kStep + 1>(left, right, low..., high...);
  }

  template <std::size_t kOfRow>
  static HWY_INLINE Sum<0> sums_of_row(bool odd, Sum<kRow>... sums) {
    if constexpr (kUnit == 1) {
      return nth<kOfRow>(sums...);
    } else {
      const V even_lanes = nth<kOfRow / 2 * 2>(sums...);
      const V odd_lanes = nth<kOfRow / 2 * 2 + 1>(sums...);
      return Results::place(kOfRow, odd) % 2 == 0
                 ? hn::InterleaveEven(kFloats, even_lanes, odd_lanes)
                 : hn::InterleaveOdd(kFloats, even_lanes, odd_lanes);
    }
  }

  template <bool kPrefetch>
  static HWY_INLINE void sum(const Product& product, Index row, Index lane, Ahead& ahead,
                             StreamPrefetcher::Turns& turns, Sum<kRow>... low, Sum<kRow>... high) {
    const Index steps = ceil_div(product.depth, Math::kStepDepth);
    Left left(product.left.words, row);
    Right right(product, lane);
    const auto turn = [&](auto first) HWY_ATTR __attribute__((always_inline)) {
      two_steps<0, first>(left, right, low..., high...);
      if constexpr (kTurn == 4) two_steps<2>(left, right, low..., high...);
      if constexpr (kPrefetch) ahead.fetch();
      turns.next();
      left.advance(kTurn);
      right.advance(kTurn);
    };
    if (HWY_LIKELY(steps >= kTurn)) {
      const auto end = right.after(steps & -kTurn);
      turn(std::true_type());
      while (right.after(0) != end) turn(std::false_type());
    }
    if (HWY_UNLIKELY(steps % kTurn != 0)) {
      if (steps % kTurn >= 2) {
        two_steps<0>(left, right, low..., high...);
        left.advance(2);
        right.advance(2);
      }
      if (steps % 2 != 0) step<0>(left, right, low..., high...);
    }

    const bool odd = kUnit == 2 && row + kRows > product.rows;
    const Index upper = kNarrow ? lane : lane + lanes();
    Results::template finish<kPrefetch>(
        product, row, lane, odd,
        scaled<Math>(product, row + Results::place(kRow, odd), lane,
                     sums_of_row<kRow>(odd, low...))...,
        scaled<Math>(product, row + Results::place(kRow, odd), upper,
                     sums_of_row<kRow>(odd, (kNarrow ? low : high)...))...);
  }

  // `rows` is a whole number of tiles. Given all the product's rows, it takes all its panels too;
  // otherwise only the first.
  template <bool kPrefetch>
  static HWY_NOINLINE void run(const Product& shared, Range rows, Ahead& shared_ahead,
                               StreamPrefetcher& upcoming) {
    Product product = shared;  // copies, which the stores cannot alias
    Ahead ahead = shared_ahead;
    StreamPrefetcher::Turns turns(upcoming);
    if constexpr (!kPrefetch) {  // already so, but the code is shorter if the compiler knows
      product.sums.stride = panel_width();
      product.out = {};
    }
    // Too short a depth has no first step. Adding to -0 gives what that would.
    const auto zero = hn::Neg(hn::Zero(typename Math::Sums()));
    do {
      if (kPrefetch && rows.begin == 0) {
        ahead.start_at(next_panel(product),
                       address_of(product.right.words.data) + panel_bytes<Math>(product));
      }
      for (Index row = rows.begin; row < rows.end; row += kRows) {
        for (Index lane = 0; lane < panel_width(); lane += 2 * lanes()) {
          if constexpr (kPrefetch) Results::prefetch_for(product, row, lane);
          sum<kPrefetch>(product, row, lane, ahead, turns, (void(kRow), zero)...,
                         (void(kRow), zero)...);
        }
      }
    } while (kPrefetch && rows.size() >= product.rows && to_next_panel(product));
    if constexpr (kPrefetch) shared_ahead.resume(ahead);
  }
};

}  // namespace
}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
