// Products for a few rows, which run at the speed of memory: decode, and GEMM with few rows. The big
// operand is read once, where it lies, and widened in registers; its depth runs across the lanes.
#pragma once

#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

constexpr Index kThinRows = kManyRegisters ? 8 : 4;
constexpr Index kThinSums = kManyRegisters ? 24 : 12;

// Prefetches rows a few at a time, so that the last goes out with the last of `calls`.
class RowPrefetcher {
 public:
  RowPrefetcher(const Rows& rows, Index calls)
      : rows_(rows), bytes_(rows.length * size_of(rows.type)), calls_(calls) {}

  HWY_INLINE void advance() {
    for (credit_ += rows_.count; credit_ > 0 && next_ < rows_.count; credit_ -= calls_) {
      const std::uintptr_t row = address_of(rows_[next_++]);
      for (std::uintptr_t line = row & -kCacheLine; line < row + bytes_; line += kCacheLine) {
        prefetch(line);
      }
    }
  }

 private:
  Rows rows_;
  Index bytes_;
  Index calls_;
  Index credit_ = 0;
  Index next_ = 0;
};

template <class T>
HWY_INLINE V load_wide(const T* from) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (std::is_same_v<T, bfloat16_t>) {
    // One shuffle, where a zero extension and a shift would take two slots from the multipliers.
    const hn::Repartition<std::uint8_t, Floats> bytes;
    const auto first = hn::Mul(hn::Iota(kWords, 0), hn::Set(kWords, 0x02020000U));
    const auto order = hn::BitCast(bytes, hn::Add(first, hn::Set(kWords, 0x01008080U)));
    const auto both = hn::LoadDup128(bytes, reinterpret_cast<const std::uint8_t*>(from));
    return hn::BitCast(kFloats, hn::TableLookupBytesOr0(both, order));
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

// Writes the sum of each vector's lanes, four at a time. Every vector is summed in the same order.
HWY_INLINE void sum_lanes(float* /*totals*/) {}

template <class... Rest>
HWY_INLINE void sum_lanes(float* totals, V first, Rest... rest) {
#if HWY_HAVE_SCALABLE
  *totals = hn::ReduceSum(kFloats, first);
  sum_lanes(totals + 1, rest...);
#else
  if constexpr (sizeof...(Rest) < 3) {
    sum_lanes(totals, first, rest..., first);
  } else {
    [&](V second, V third, V fourth, auto... more) HWY_ATTR {
      const V even = hn::Add(hn::InterleaveLower(kFloats, first, third),
                             hn::InterleaveUpper(kFloats, first, third));
      const V odd = hn::Add(hn::InterleaveLower(kFloats, second, fourth),
                            hn::InterleaveUpper(kFloats, second, fourth));
      const V all =
          hn::Add(hn::InterleaveLower(kFloats, even, odd), hn::InterleaveUpper(kFloats, even, odd));
      hn::StoreU(add_blocks(kFloats, all), hn::Full128<float>(), totals);
      sum_lanes(totals + 4, more...);
    }(rest...);
  }
#endif
}

// kRows left rows against kColumns right rows; sum number i is that of row i / kColumns.
template <class T, Index kRows, Index kColumns,
          class Indices = std::make_index_sequence<kRows * kColumns>>
struct DotTile;

template <class T, Index kRows, Index kColumns, std::size_t... kSum>
struct DotTile<T, kRows, kColumns, std::index_sequence<kSum...>> {
  static HWY_INLINE void dot(const Matrix left, const T* const* right, Index depth, float* totals,
                             Each<kSum>... sum) {
    Index k = 0;
    for (; k + lanes() <= depth; k += lanes()) {
      ((sum = hn::MulAdd(load(left[kSum / kColumns] + k), load_wide(right[kSum % kColumns] + k), sum)),
       ...);
    }
    if (k < depth) {
      float tails[kColumns][hn::MaxLanes(kFloats)];
      for (Index j = 0; j < kColumns; ++j) {
        put(load_some_f32(kFloats, right[j] + k, depth - k), tails[j]);
      }
      ((sum = hn::MulAdd(load(left[kSum / kColumns] + k), load(tails[kSum % kColumns]), sum)), ...);
    }
    sum_lanes(totals, sum...);
  }

  static HWY_NOINLINE void run(const ThinProduct& product, Index row, RowPrefetcher& shared_ahead) {
    const Rows right = product.right;
    const Matrix left = product.left.from(row, 0);
    const Matrix sums = product.sums.from(row, 0);
    const float* carry = product.carry;
    RowPrefetcher ahead = shared_ahead;
    for (Index first = 0; first < right.count; first += kColumns) {
      ahead.advance();
      const T* columns[kColumns];
      for (Index j = 0; j < kColumns; ++j) {
        columns[j] = as<T>(right[std::min(first + j, right.count - 1)]);
      }
      float totals[round_up(kRows * kColumns, 4)];
      dot(left, columns, right.length, totals, (void(kSum), hn::Zero(kFloats))...);
      if (carry == nullptr && first + kColumns <= right.count) {
        for (Index i = 0; i < kRows; ++i) {
          std::memcpy(sums[i] + first, totals + i * kColumns, kColumns * sizeof(float));
        }
        continue;
      }
      for (Index i = 0; i < kRows; ++i) {
        for (Index j = 0; j < std::min(kColumns, right.count - first); ++j) {
          float& sum = sums[i][first + j];
          sum = totals[i * kColumns + j] + (carry != nullptr ? sum * carry[row + i] : 0);
        }
      }
    }
    shared_ahead = ahead;
  }
};

// kRows left rows against kVectors vectors of each right row; sum i is that of row i / kVectors.
template <class T, Index kRows, Index kVectors,
          class Indices = std::make_index_sequence<kRows * kVectors>>
struct MixTile;

constexpr Index kMixStepsPerPrefetch = 8;

template <class T, Index kRows, Index kVectors, std::size_t... kSum>
struct MixTile<T, kRows, kVectors, std::index_sequence<kSum...>> {
  static HWY_INLINE void finish(V sum, const float* carry, Index row, float* to) {
    put(carry != nullptr ? hn::MulAdd(load(to), splat(carry[row]), sum) : sum, to);
  }

  static HWY_INLINE V load_values(const T* row, Index vector, Index remaining) {
    return kVectors == 1 ? load_some_f32(kFloats, row, remaining) : load_wide(row + vector * lanes());
  }

  static HWY_INLINE void mix(const ThinProduct& product, Index row, Index column,
                             RowPrefetcher& ahead, Each<kSum>... sum) {
    const Rows right = product.right.columns({column, product.right.length});
    const Matrix left = product.left.from(row, 0);
    for (Index first = 0; first < right.count; first += kMixStepsPerPrefetch) {
      ahead.advance();
      for (Index j = first; j < std::min(first + kMixStepsPerPrefetch, right.count); ++j) {
        const T* values = as<T>(right[j]);
        ((sum = hn::MulAdd(splat(left[kSum / kVectors][j]),
                           load_values(values, kSum % kVectors, right.length), sum)),
         ...);
      }
    }
    const Matrix sums = product.sums.from(row, column);
    const float* carry = product.carry;
    (finish(sum, carry, row + kSum / kVectors, sums[kSum / kVectors] + kSum % kVectors * lanes()),
     ...);
  }

  // Takes the columns from `column` on, and leaves what is too few to a narrower tile.
  static HWY_NOINLINE void run(const ThinProduct& product, Index row, Index column,
                               RowPrefetcher& ahead) {
    const Index width = kVectors * lanes();
    for (; column < product.right.length; column += width) {
      if constexpr (kVectors > 1) {
        const Index whole = (product.right.length - column) / lanes();
        // Two tiles of two vectors beat one of three and one of a single vector.
        if (whole < kVectors || (kVectors == 3 && whole == 4)) {
          return MixTile<T, kRows, (kVectors + 1) / 2>::run(product, row, column, ahead);
        }
      }
      mix(product, row, column, ahead, (void(kSum), hn::Zero(kFloats))...);
    }
  }
};

template <class T, class Heights = std::make_index_sequence<kThinRows>>
struct Thin;

template <class T, std::size_t... kHeight>
struct Thin<T, std::index_sequence<kHeight...>> {
  static constexpr Index dot_columns(Index rows) { return std::min<Index>(kThinSums / rows, 4); }
  static constexpr Index mix_vectors(Index rows) {
    return rows == 1 ? 8 : std::min<Index>(kThinSums / rows, 4);
  }

  // The rows go in passes of nearly equal height; this is the height of the next.
  static Index next_height(Index rows) { return ceil_div(rows, ceil_div(rows, kThinRows)); }

  static void dot(const ThinProduct& product) {
    using Run = void (*)(const ThinProduct&, Index, RowPrefetcher&);
    static constexpr Run kRuns[] = {DotTile<T, kHeight + 1, dot_columns(kHeight + 1)>::run...};
    RowPrefetcher ahead(product.ahead,
                        ceil_div(product.rows, kThinRows) *
                            ceil_div(product.right.count, dot_columns(next_height(product.rows))));
    for (Index row = 0, height = 0; row < product.rows; row += height) {
      height = next_height(product.rows - row);
      kRuns[height - 1](product, row, ahead);
    }
  }

  static void mix(const ThinProduct& product) {
    using Run = void (*)(const ThinProduct&, Index, Index, RowPrefetcher&);
    static constexpr Run kRuns[] = {MixTile<T, kHeight + 1, mix_vectors(kHeight + 1)>::run...};
    const Index width = mix_vectors(next_height(product.rows)) * lanes();
    RowPrefetcher ahead(product.ahead, ceil_div(product.rows, kThinRows) *
                                           ceil_div(product.right.length, width) *
                                           ceil_div(product.right.count, kMixStepsPerPrefetch));
    for (Index row = 0, height = 0; row < product.rows; row += height) {
      height = next_height(product.rows - row);
      kRuns[height - 1](product, row, 0, ahead);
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
