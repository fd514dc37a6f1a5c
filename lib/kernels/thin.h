// Products for a few rows, which run at the speed of memory: decode, and GEMM with few rows. The
// big operand is read once, where it lies, and widened in registers; its depth runs across the
// lanes.
#pragma once

#include "kernels/prefetcher.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

constexpr Index kThinRows = kManyRegisters ? 8 : 4;

template <class T>
HWY_INLINE V load_wide(const T* from) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (std::is_same_v<T, bfloat16_t>) {
    // One shuffle, where a zero extension and a shift would take two slots from the multipliers.
    // Its pattern stays in memory, because the sums and operands fill all sixteen registers.
    alignas(32) static constexpr std::array<std::uint32_t, 8> kOrder = {
        0x01008080, 0x03028080, 0x05048080, 0x07068080,
        0x09088080, 0x0B0A8080, 0x0D0C8080, 0x0F0E8080};
    V wide;
    asm("vbroadcasti128 %1, %0\n\tvpshufb %2, %0, %0"
        : "=x"(wide.raw)
        : "m"(*reinterpret_cast<const char (*)[16]>(from)), "m"(kOrder));
    return wide;
  }
#endif
  return load_f32(kFloats, from);
}

#if !HWY_HAVE_SCALABLE
template <class D>
HWY_INLINE hn::Vec<hn::Full128<float>> add_blocks(D /*d*/, hn::Vec<D> value) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return value;
  } else {
    const hn::Half<D> half;
    return add_blocks(half, hn::Add(hn::LowerHalf(half, value), hn::UpperHalf(half, value)));
  }
}
#endif

// Writes the sum of each vector's lanes. Every vector is summed in the same order.
HWY_INLINE void sum_lanes(float* totals, V first, V second, V third, V fourth) {
#if HWY_HAVE_SCALABLE
  totals[0] = hn::ReduceSum(kFloats, first);
  totals[1] = hn::ReduceSum(kFloats, second);
  totals[2] = hn::ReduceSum(kFloats, third);
  totals[3] = hn::ReduceSum(kFloats, fourth);
#else
  const V even = hn::Add(hn::InterleaveLower(kFloats, first, third),
                         hn::InterleaveUpper(kFloats, first, third));
  const V odd = hn::Add(hn::InterleaveLower(kFloats, second, fourth),
                        hn::InterleaveUpper(kFloats, second, fourth));
  const V all =
      hn::Add(hn::InterleaveLower(kFloats, even, odd), hn::InterleaveUpper(kFloats, even, odd));
  hn::StoreU(add_blocks(kFloats, all), hn::Full128<float>(), totals);
#endif
}

// Three or four vectors make a row of totals; with three, a fourth total is written all the same.
template <Index kColumns, class... Rest>
HWY_INLINE void sum_rows(Matrix totals, V first, V second, V third, Rest... rest) {
  if constexpr (kColumns == 3) {
    sum_lanes(totals.data, first, second, third, third);
    if constexpr (sizeof...(Rest) > 0) sum_rows<3>(totals.from(1, 0), rest...);
  } else {
    [&](V fourth, auto... more) HWY_ATTR {
      sum_lanes(totals.data, first, second, third, fourth);
      if constexpr (sizeof...(more) > 0) sum_rows<4>(totals.from(1, 0), more...);
    }(rest...);
  }
}

template <std::size_t kIndex, class... Rest>
HWY_INLINE V nth(V first, Rest... rest) {
  if constexpr (kIndex == 0) {
    return first;
  } else {
    return nth<kIndex - 1>(rest...);
  }
}

// kRows left rows against kColumns right rows; sum number i is that of row i / kColumns.
template <class T, Index kRows, Index kColumns,
          class Sums = std::make_index_sequence<kRows * kColumns>,
          class Columns = std::make_index_sequence<kColumns>>
struct DotTile;

template <class T, Index kRows, Index kColumns, std::size_t... kSum, std::size_t... kColumn>
struct DotTile<T, kRows, kColumns, std::index_sequence<kSum...>, std::index_sequence<kColumn...>> {
  static HWY_INLINE void step(const Matrix left, Each<kSum>&... sum, Each<kColumn>... right) {
    ((sum = hn::MulAdd(load(left[kSum / kColumns]), nth<kSum % kColumns>(right...), sum)), ...);
  }

  static HWY_INLINE void dot(const Matrix left, const T* const* right, Index depth, Matrix totals,
                             Each<kSum>... sum) {
    Index k = 0;
    for (; k + lanes() <= depth; k += lanes()) {
      step(left.from(0, k), sum..., load_wide(right[kColumn] + k)...);
    }
    if (k < depth) {
      float tails[kColumns][hn::MaxLanes(kFloats)];
      for (Index j = 0; j < kColumns; ++j) {
        put(load_some_f32(kFloats, right[j] + k, depth - k), tails[j]);
      }
      step(left.from(0, k), sum..., load(tails[kColumn])...);
    }
    sum_rows<kColumns>(totals, sum...);
  }

  static HWY_NOINLINE void run(const ThinProduct& product, Index row, Prefetcher& ahead) {
    const Rows right = product.right;
    const Matrix left = product.left.from(row, 0);
    const Matrix sums = product.sums.from(row, 0);
    const float* carry = product.carry;
    for (Index first = 0; first < right.count; first += kColumns) {
      ahead.advance();
      const T* columns[kColumns];
      for (Index j = 0; j < kColumns; ++j) {
        columns[j] = as<T>(right[std::min(first + j, right.count - 1)]);
      }
      float totals[kRows * 4];
      const bool direct = carry == nullptr && first + 4 <= right.count;
      dot(left, columns, right.length, direct ? sums.from(0, first) : Matrix{totals, 4},
          (void(kSum), hn::Zero(kFloats))...);
      if (direct) continue;
      for (Index i = 0; i < kRows; ++i) {
        for (Index j = 0; j < std::min(kColumns, right.count - first); ++j) {
          float& sum = sums[i][first + j];
          sum = totals[i * 4 + j] + (carry != nullptr ? sum * carry[row + i] : -0.0F);
        }
      }
    }
  }
};

struct MixGroup {
  Matrix left;
  Matrix sums;
  const float* carry;
  Index length;
  Index count;
  const std::byte* const* right;
};

// kRows left rows against kVectors vectors of each right row; sum i is that of row i / kVectors.
template <class T, Index kRows, Index kVectors,
          class Sums = std::make_index_sequence<kRows * kVectors>,
          class Vectors = std::make_index_sequence<kVectors>>
struct MixTile;

template <class T>
constexpr Index kMixStepsPerPrefetch = 32 / sizeof(T);

template <class T, Index kRows, Index kVectors, std::size_t... kSum, std::size_t... kVector>
struct MixTile<T, kRows, kVectors, std::index_sequence<kSum...>, std::index_sequence<kVector...>> {
  static HWY_INLINE void step(const Matrix left, Each<kSum>&... sum, Each<kVector>... right) {
    ((sum = hn::MulAdd(splat(*left[kSum / kVectors]), nth<kSum % kVectors>(right...), sum)), ...);
  }
  static HWY_INLINE void finish(V sum, const float* carry, Index row, float* to) {
    put(carry != nullptr ? hn::MulAdd(load(to), splat(carry[row]), sum) : sum, to);
  }

  static HWY_INLINE V load_values(const T* row, Index vector, Index remaining) {
    return kVectors == 1 ? load_some_f32(kFloats, row, remaining)
                         : load_wide(row + vector * lanes());
  }

  static HWY_INLINE void mix(const MixGroup& group, Index row, Index column, Prefetcher& ahead,
                             Each<kSum>... sum) {
    const Matrix left = group.left.from(row, 0);
    const Index count = group.count;
    const Index steps = ahead.done() ? count : kMixStepsPerPrefetch<T>;
    for (Index first = 0; first < count; first += steps) {
      ahead.advance();
      for (Index j = first; j < std::min(first + steps, count); ++j) {
        const T* values = as<T>(group.right[j]) + column;
        step(left.from(0, j), sum..., load_values(values, kVector, group.length - column)...);
      }
    }
    const Matrix sums = group.sums.from(row, column);
    const float* carry = group.carry;
    (finish(sum, carry, row + kSum / kVectors, sums[kSum / kVectors] + kSum % kVectors * lanes()),
     ...);
  }

  // Takes the columns from `column` on, and leaves what is too few to a narrower tile.
  static HWY_NOINLINE void run(const MixGroup& group, Index row, Index column, Prefetcher& ahead) {
    for (; column < group.length; column += kVectors * lanes()) {
      if constexpr (kVectors > 1) {
        const Index whole = (group.length - column) / lanes();
        // Two tiles of two vectors beat one of three and one of a single vector.
        if (whole < kVectors || (kVectors == 3 && whole == 4)) {
          return MixTile<T, kRows, (kVectors + 1) / 2>::run(group, row, column, ahead);
        }
      }
      mix(group, row, column, ahead, (void(kSum), hn::Zero(kFloats))...);
    }
  }
};

template <class T, class Heights = std::make_index_sequence<kThinRows>>
struct Thin;

template <class T, std::size_t... kHeight>
struct Thin<T, std::index_sequence<kHeight...>> {
  // The sums, the right vectors and one left vector must fit the registers.
  static constexpr Index dot_columns(Index rows) {
    return std::min<Index>((kRegisters - 1) / (rows + 1), 4);
  }
  static constexpr Index mix_vectors(Index rows) { return rows == 1 ? 8 : dot_columns(rows); }

  // The rows go in passes of nearly equal height; this is the height of the next.
  static Index next_height(Index rows) { return ceil_div(rows, ceil_div(rows, kThinRows)); }

  static void dot(const ThinProduct& product) {
    using Run = void (*)(const ThinProduct&, Index, Prefetcher&);
    static constexpr Run kRuns[] = {DotTile<T, kHeight + 1, dot_columns(kHeight + 1)>::run...};
    Prefetcher ahead(product.upcoming,
                     ceil_div(product.rows, kThinRows) *
                         ceil_div(product.right.count, dot_columns(next_height(product.rows))));
    // With more than one pass, the right rows go in groups that the later passes find in cache.
    const Index group = product.rows > kThinRows ? 48 : product.right.count;
    for (Index first = 0; first < product.right.count; first += group) {
      ThinProduct part = product;
      part.right = product.right.slice({first, std::min(first + group, product.right.count)});
      part.sums = product.sums.from(0, first);
      for (Index row = 0, height = 0; row < product.rows; row += height) {
        height = next_height(product.rows - row);
        kRuns[height - 1](part, row, ahead);
      }
    }
  }

  static void mix(const ThinProduct& product) {
    using Run = void (*)(const MixGroup&, Index, Index, Prefetcher&);
    static constexpr Run kRuns[] = {MixTile<T, kHeight + 1, mix_vectors(kHeight + 1)>::run...};
    const Index width = mix_vectors(next_height(product.rows)) * lanes();
    Prefetcher ahead(product.upcoming, ceil_div(product.rows, kThinRows) *
                                           ceil_div(product.right.length, width) *
                                           ceil_div(product.right.count, kMixStepsPerPrefetch<T>));
    std::array<float, kMostThinRows> ones{};
    ones.fill(1);
    const Index size = product.group;
    for (Index first = 0; first < product.right.count; first += size) {
      const Index count = std::min(size, product.right.count - first);
      std::array<const std::byte*, kLargestMixGroup> right;
      for (Index j = 0; j < count; ++j) right[j] = product.right[first + j];
      const MixGroup group = {
          product.left.from(0, first), product.sums, first > 0 ? ones.data() : product.carry,
          product.right.length,        count,        right.data()};
      for (Index row = 0, height = 0; row < product.rows; row += height) {
        height = next_height(product.rows - row);
        kRuns[height - 1](group, row, 0, ahead);
      }
    }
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
