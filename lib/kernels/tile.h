// The register tile that GEMM and attention share: up to kTileRows left rows, each broadcast
// against the two vectors of a right panel. A `Math` says what the words mean.
#pragma once

#include "kernels/formats.h"
#include "kernels/prefetcher.h"
#include "kernels/registers.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

// Two sums a row, two right vectors and a broadcast must fit the registers.
constexpr Index kTileRows = kManyRegisters ? 12 : 6;

// A step takes one left word. The loop runs in pairs of steps, which take kRightRows rows of the
// panel; `right` points at the strip's part of the first, and kStep says which of the two this is.
struct F32Math {
  static constexpr Index kStepDepth = 1;
  static constexpr Index kRightRows = 2;
  static constexpr bool kLeftScales = false;
  static constexpr bool kRightScales = false;
  using Sums = Floats;

  static HWY_INLINE const float* strip(const float* panel, Index lane) { return panel + lane; }
  template <int kStep>
  static HWY_INLINE V load_right(const float* right, Index lane) {
    return load(right + kStep * panel_width() + lane);
  }
  static HWY_INLINE V mul(V left, V right) { return hn::Mul(left, right); }
  static HWY_INLINE V mul_add(V left, V right, V sum) { return mul_add_in_place(left, right, sum); }
  static HWY_INLINE V total(V sum) { return sum; }
};

struct Bf16WeightsMath : F32Math {
  static constexpr Index kRightRows = 1;
  template <int kStep>
  static HWY_INLINE V load_right(const float* right, Index lane) {
    return kStep == 0 ? first_bf16(load(right + lane)) : second_bf16(load(right + lane));
  }
};

struct F16WeightsMath : F32Math {
  static constexpr Index kRightRows = 1;
  static HWY_INLINE const float* strip(const float* panel, Index lane) { return panel + lane / 2; }
  template <int kStep>
  static HWY_INLINE V load_right(const float* right, Index lane) {
    const auto* halves = reinterpret_cast<const float16_t*>(right);
    return load_f32(kFloats, halves + kStep * panel_width() + lane);
  }
};

// Words that hold two T each, whose products are summed as `Sum`.
template <class T, class Sum>
struct PairMath : F32Math {
  static constexpr Index kStepDepth = 2;
  static constexpr bool kLeftScales = std::is_integral_v<Sum>;
  static constexpr bool kRightScales = true;
  using Sums = hn::Rebind<Sum, Floats>;

  static HWY_INLINE hn::Vec<Sums> mul_add(V left, V right, hn::Vec<Sums> sum) {
    const hn::Repartition<T, Floats> pairs;
    auto rest = hn::Zero(Sums());
    const auto sums = hn::ReorderWidenMulAccumulate(Sums(), hn::BitCast(pairs, left),
                                                    hn::BitCast(pairs, right), sum, rest);
    auto result = hn::RearrangeToOddPlusEven(sums, rest);
#if HWY_ARCH_X86
    asm("" : "+v"(result.raw));  // or the compiler regroups integer sums and runs out of registers
#endif
    return result;
  }
  static HWY_INLINE hn::Vec<Sums> mul(V left, V right) {
    return mul_add(left, right, hn::Zero(Sums()));
  }
  static HWY_INLINE V total(hn::Vec<Sums> sum) {
    if constexpr (std::is_integral_v<Sum>) {
      return hn::ConvertTo(kFloats, sum);
    } else {
      return sum;
    }
  }
};

// Scales one vector of finished dot products and adds it to the product's sums.
template <class Math>
HWY_INLINE void finish_vector(const Product& product, Index row, Index lane,
                              hn::Vec<typename Math::Sums> sum) {
  V value = Math::total(sum);
  if constexpr (Math::kRightScales) {
    if (Math::kLeftScales || product.right.scales != nullptr) {
      value = hn::Mul(value, load(product.right.scales + lane));
    }
  }
  if constexpr (Math::kLeftScales) value = hn::Mul(value, splat(product.left.scales[row]));
  float* sums = product.sums[row] + lane;
  if (product.carry != nullptr) value = hn::MulAdd(load(sums), load(product.carry + lane), value);
  if (product.out.data == nullptr) return put(value, sums);
  if (product.offsets != nullptr) value = hn::Add(value, load(product.offsets + lane));
  put(value, product.out[row] + lane);
}

// Walks through the right operands that come next, at a pace of one for each product.
struct Lookahead {
  std::uintptr_t next = 0;
  Index bytes = 0;  // of one operand
  Index pace = 0;   // bytes for each pair of steps
  Index at = 0;

  template <int kLines>
  HWY_INLINE void fetch_in_order() {
    for (int i = 0; i < kLines; ++i) prefetch(next + at + i * pace / kLines);
    at += pace;
  }

  // Memory is faster over four streams: a different quarter of each of the next four operands.
  template <int kLines>
  HWY_INLINE void fetch_in_streams() {
    constexpr std::uintptr_t kTurn = kLines * kCacheLine;
    const std::uintptr_t turn = at / kTurn;
    const std::uintptr_t first = next + (turn % 4 + 1) * (3 * bytes / 4) + turn / 4 * kTurn;
    for (int i = 0; i < kLines; ++i) prefetch(first + i * kCacheLine);
    at += pace;
  }
};

template <class Math, class Indices>
struct Tile;

template <class Math, std::size_t... kRow>
struct Tile<Math, std::index_sequence<kRow...>> {
  static constexpr Index kRows = sizeof...(kRow);
  template <std::size_t>
  using Sum = hn::Vec<typename Math::Sums>;

  // The first step sets the sums. Zeroing them just after the last tile's stores would hold the
  // multipliers up.
  template <bool kFirst, std::size_t kOfRow>
  static HWY_INLINE void step_row(float left, V right_low, V right_high, Sum<0>& low,
                                  Sum<0>& high) {
    const V broadcast = splat(left);
    low = pinned<2 * kOfRow>(kFirst ? Math::mul(broadcast, right_low)
                                    : Math::mul_add(broadcast, right_low, low));
    high = pinned<2 * kOfRow + 1>(kFirst ? Math::mul(broadcast, right_high)
                                         : Math::mul_add(broadcast, right_high, high));
  }

  template <int kStep, bool kFirst = false>
  static HWY_INLINE void step(const float* left, Index stride, const float* right,
                              Sum<kRow>&... low, Sum<kRow>&... high) {
    const V right_low = Math::template load_right<kStep>(right, 0);
    const V right_high = Math::template load_right<kStep>(right, lanes());
    (step_row<kFirst, kRow>(left[Index{kRow} * stride + kStep], right_low, right_high, low, high),
     ...);
  }

  template <bool kPrefetch, bool kFirst = false>
  static HWY_INLINE void two_steps(const float*& left, Index stride, const float*& right,
                                   Lookahead& ahead, Sum<kRow>&... low, Sum<kRow>&... high) {
    constexpr int kLines = Math::kRightRows * (HWY_MAX_BYTES == 64 ? 2 : 1);
    step<0, kFirst>(left, stride, right, low..., high...);
    step<1>(left, stride, right, low..., high...);
    left += 2;
    right += Math::kRightRows * panel_width();
    // Short tiles come of few rows, where memory sets the speed.
    if constexpr (kPrefetch && 3 * kRows <= Math::kRightRows * kTileRows) {
      ahead.fetch_in_streams<kLines>();
    } else if constexpr (kPrefetch) {
      ahead.fetch_in_order<(kLines + 1) / 2>();
    }
  }

  template <bool kPrefetch>
  static HWY_INLINE void sum(const Product& product, Index row, Index lane, Lookahead& ahead,
                             Sum<kRow>... low, Sum<kRow>... high) {
    const Index steps = ceil_div(product.depth, Math::kStepDepth);
    const Index stride = product.left.words.stride;
    const float* left = product.left.words[row];
    const float* right = Math::strip(product.right.words.data, lane);
    // A tile with few registers is so short that its loop needs unrolling.
    constexpr Index kTurn = kManyRegisters ? 2 : 4;
    const auto turn = [&](auto first) HWY_ATTR __attribute__((always_inline)) {
      two_steps<kPrefetch, first>(left, stride, right, ahead, low..., high...);
      if constexpr (kTurn == 4) two_steps<kPrefetch>(left, stride, right, ahead, low..., high...);
    };
    if (HWY_LIKELY(steps >= kTurn)) {
      const float* const end = left + (steps & -kTurn);
      turn(std::true_type());
      while (left != end) turn(std::false_type());
    }
    if (steps % kTurn >= 2) two_steps<false>(left, stride, right, ahead, low..., high...);
    if (steps % 2 != 0) step<0>(left, stride, right, low..., high...);
    ((finish_vector<Math>(product, row + kRow, lane, low),
      finish_vector<Math>(product, row + kRow, lane + lanes(), high)),
     ...);
  }

  // `rows` is a whole number of tiles.
  template <bool kPrefetch>
  static HWY_NOINLINE void run(const Product& shared, Range rows, Lookahead& shared_ahead,
                               Prefetcher& upcoming) {
    Product product = shared;                    // copies, which the stores cannot alias
    if constexpr (!kPrefetch) product.out = {};  // known to be unused, which shortens the code
    Lookahead ahead = shared_ahead;
    const auto zero = hn::Neg(hn::Zero(typename Math::Sums()));
    for (Index row = rows.begin; row < rows.end; row += kRows) {
      upcoming.advance();
      for (Index lane = 0; lane < panel_width(); lane += 2 * lanes()) {
        if constexpr (kPrefetch) {
          if (product.carry != nullptr || product.out.data == nullptr)
            (prefetch(address_of(product.sums[row + kRow] + lane)), ...);
          // The caller's rows may not start on a cache line, so this takes their last element.
          if (product.out.data != nullptr)
            (prefetch(address_of(product.out[row + kRow] + lane + 2 * lanes() - 1)), ...);
        }
        sum<kPrefetch>(product, row, lane, ahead, (void(kRow), zero)..., (void(kRow), zero)...);
      }
    }
    if constexpr (kPrefetch) shared_ahead.at = ahead.at;
  }
};

template <class Math, bool kPrefetch, std::size_t... kHeight>
HWY_INLINE void run_tiles(const Product& product, std::index_sequence<kHeight...> /*heights*/) {
  using Run = void (*)(const Product&, Range, Lookahead&, Prefetcher&);
  static constexpr Run kRuns[] = {
      Tile<Math, std::make_index_sequence<kHeight + 1>>::template run<kPrefetch>...};
  if (product.rows == 0) return;
  // Tiles of nearly equal height: a short one would leave the multipliers waiting on its few sums.
  const auto rows = static_cast<std::uint64_t>(product.rows);
  const std::uint64_t tiles = (rows + kTileRows - 1) / kTileRows;
  const std::uint64_t height = (rows + tiles - 1) / tiles;
  const auto split = static_cast<Index>((rows - tiles * (height - 1)) * height);
  Lookahead ahead = {address_of(product.next_right)};
  if (kPrefetch) {
    ahead.bytes = Math::kRightRows * 2 * panel_width() * (product.depth / Math::kStepDepth);
    ahead.pace = ceil_div(Math::kRightRows * 8 * lanes(), static_cast<Index>(tiles));
  }
  Prefetcher upcoming(product.upcoming, static_cast<Index>(tiles));
  kRuns[height - 1](product, {0, split}, ahead, upcoming);
  if (split < product.rows) kRuns[height - 2](product, {split, product.rows}, ahead, upcoming);
}

template <class Math>
void multiply(const Product& product) {
  constexpr auto kHeights = std::make_index_sequence<kTileRows>();
  if constexpr (!Math::kLeftScales) {  // integers serve attention alone, which never looks ahead
    if (product.next_right != nullptr) return run_tiles<Math, true>(product, kHeights);
  }
  run_tiles<Math, false>(product, kHeights);
}

template <class Math, class Indices = std::make_index_sequence<2 * kRowPanels>>
struct RowTile;

// Sum i is vector i % 2 of panel i / 2.
template <class Math, std::size_t... kSum>
struct RowTile<Math, std::index_sequence<kSum...>> {
  template <int kStep, std::size_t kIndex>
  static HWY_INLINE V step(const float* left, const float* right, Index panel_words, V sum) {
    const V weights =
        Math::template load_right<kStep>(right + kIndex / 2 * panel_words, kIndex % 2 * lanes());
    return pinned<kIndex>(Math::mul_add(splat(left[kStep]), weights, sum));
  }

  // A tile's first step multiplies, which is the same as adding to -0.
  static HWY_INLINE void sum(const Product& product, Index panel_words, Index lane,
                             Each<kSum>... sum) {
    const float* left = product.left.words.data;
    const float* right = Math::strip(product.right.words.data, lane);
    for (const float* end = left + round_down(product.depth, 2); left != end; left += 2) {
      ((sum =
            step<1, kSum>(left, right, panel_words, step<0, kSum>(left, right, panel_words, sum))),
       ...);
      right += Math::kRightRows * panel_width();
    }
    if (product.depth % 2 != 0) ((sum = step<0, kSum>(left, right, panel_words, sum)), ...);
    (finish_vector<Math>(of_panel(product, kSum / 2), 0, lane + kSum % 2 * lanes(), sum), ...);
  }

  static HWY_INLINE Product of_panel(Product product, Index panel) {
    product.sums.data += panel * panel_width();
    if (product.out.data != nullptr) product.out.data += panel * panel_width();
    if (product.offsets != nullptr) product.offsets += panel * panel_width();
    return product;
  }

  static void run(const Product& product, Index panel_words) {
    for (Index lane = 0; lane < panel_width(); lane += 2 * lanes()) {
      sum(product, panel_words, lane, (void(kSum), splat(-0.0F))...);
    }
  }
};

template <class Math>
constexpr Arithmetic f32_by(const Format& right) {
  return {.left = kF32Left,
          .right = right,
          .multiply = multiply<Math>,
          .multiply_row = RowTile<Math>::run};
}

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
