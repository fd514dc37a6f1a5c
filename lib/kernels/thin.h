// Products for a few rows, which run at the speed of memory: decode, and GEMM with few rows. The
// big operand is read once, where it lies, and widened in registers; its depth runs across the
// lanes.
#pragma once

#include "kernels/outer_product.h"
#include "kernels/prefetcher.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

constexpr Index kThinRows = kManyRegisters ? 8 : 6;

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

using Quad = hn::Full128<float>;

// The sum of the lanes of each of four vectors that lie end to end, all in the same order.
HWY_INLINE hn::Vec<Quad> sum_four(const float* vectors) {
  const auto vector = [&](Index i) HWY_ATTR { return load(vectors + i * lanes()); };
#if HWY_HAVE_SCALABLE
  float each[4];
  for (Index i = 0; i < 4; ++i) each[i] = hn::ReduceSum(kFloats, vector(i));
  return hn::LoadU(Quad(), each);
#else
  const auto join = [](V first, V second) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(kFloats, first, second),
                   hn::InterleaveUpper(kFloats, first, second));
  };
  return add_blocks(kFloats, join(join(vector(0), vector(2)), join(vector(1), vector(3))));
#endif
}

HWY_NOINLINE inline void sum_lanes(const Matrix vectors, Index rows, Index count,
                                   const float* carry, const Matrix sums) {
  for (Index row = 0; row < rows; ++row) {
    for (Index first = 0; first < kDotGroup && first < count; first += 4) {
      auto totals = sum_four(vectors[row] + first * lanes());
      float* to = sums[row] + first;
      if (carry != nullptr)
        totals = hn::MulAdd(hn::LoadU(Quad(), to), hn::Set(Quad(), carry[row]), totals);
      hn::StoreU(totals, Quad(), to);
    }
  }
}

// The right rows that the parts take together.
struct Group {
  const std::byte* const* right;
  Index count;
};

// Dot products of kRows left rows, with a vector of partial sums for each. Their lanes are summed
// after a whole group, because doing it after each tile would leave the multipliers idle.
template <class T, Index kRows, Index kColumns,
          class Sums = std::make_index_sequence<kRows * kColumns>>
struct DotTile;

template <class T, Index kRows, Index kColumns, std::size_t... kSum>
struct DotTile<T, kRows, kColumns, std::index_sequence<kSum...>> {
  static_assert(kDotGroup % kColumns == 0 && kDotGroup % 4 == 0);
  using Shape = OuterProduct<kRows, kColumns>;

  static HWY_INLINE void dot(const Matrix left, const T* const* right, Index depth,
                             const Matrix vectors, Each<kSum>... sum) {
    Index k = 0;
    const auto load_left = [&](Index row) HWY_ATTR { return load(left[row] + k); };
    const auto load_right = [&](Index j) HWY_ATTR { return load_wide(right[j] + k); };
    if (HWY_LIKELY(depth >= lanes())) {
      Shape::template add<true>(load_left, load_right, sum...);
      for (k = lanes(); k + lanes() <= depth; k += lanes())
        Shape::add(load_left, load_right, sum...);
    }
    if (k < depth) {
      float tails[kColumns][hn::MaxLanes(kFloats)];
      for (Index j = 0; j < kColumns; ++j) {
        put(load_some_f32(kFloats, right[j] + k, depth - k), tails[j]);
      }
      Shape::add(load_left, [&](Index j) HWY_ATTR { return load(tails[j]); }, sum...);
    }
    (put(sum, vectors[Shape::row(kSum)] + Shape::column(kSum) * lanes()), ...);
  }

  static HWY_NOINLINE void run(const Group group, const ThinPart& shared, Index row,
                               StreamPrefetcher& ahead) {
    const ThinPart part = shared;  // a copy, which the stores cannot alias
    HWY_ALIGN_MAX float storage[kRows * kDotGroup * hn::MaxLanes(kFloats)];
    const Matrix vectors = {storage, kDotGroup * lanes()};
    const Index count = round_up(group.count, 4);
    for (Index first = 0; first < count; first += kColumns) {
      ahead.advance(kRows * kColumns * part.length);
      const T* columns[kColumns];
      for (Index j = 0; j < kColumns; ++j)
        columns[j] = as<T>(group.right[std::min(first + j, group.count - 1)] + part.skip);
      dot(part.left.from(row, 0), columns, part.length, vectors.from(0, first * lanes()),
          (void(kSum), hn::Zero(kFloats))...);
    }
    sum_lanes(vectors, kRows, count, part.carry != nullptr ? part.carry + row : nullptr,
              part.sums.from(row, 0));
  }
};

// kRows left rows against kVectors vectors of each right row.
template <class T, Index kRows, Index kVectors,
          class Sums = std::make_index_sequence<kRows * kVectors>>
struct MixTile;

template <class T, Index kRows, Index kVectors, std::size_t... kSum>
struct MixTile<T, kRows, kVectors, std::index_sequence<kSum...>> {
  using Shape = OuterProduct<kRows, kVectors>;

  static HWY_INLINE void mix(const Group group, const ThinPart& part, Index row, Index column,
                             Each<kSum>... sum) {
    const Matrix left = part.left.from(row, 0);
    const Index skip = part.skip + column * Index{sizeof(T)};
    const Index remaining = part.length - column;
    Index j = 0;
    const auto load_left = [&](Index i) HWY_ATTR { return splat(left[i][j]); };
    const auto load_right = [&](Index vector) HWY_ATTR {
      const T* values = as<T>(group.right[j] + skip);
      return kVectors == 1 ? load_some_f32(kFloats, values, remaining)
                           : load_wide(values + vector * lanes());
    };
    Shape::template add<true>(load_left, load_right, sum...);
    HWY_UNROLL(2)
    for (j = 1; j < group.count; ++j) Shape::add(load_left, load_right, sum...);

    const Matrix sums = part.sums.from(row, column);
    const auto at = [&](Index i)
                        HWY_ATTR { return sums[Shape::row(i)] + Shape::column(i) * lanes(); };
    if (const float* carry = part.carry; carry != nullptr) {
      ((sum = hn::MulAdd(load(at(kSum)), splat(carry[row + Shape::row(kSum)]), sum)), ...);
    }
    (put(sum, at(kSum)), ...);
  }

  // Takes the columns from `column` on, and leaves what is too few to a narrower tile.
  static HWY_NOINLINE void run_from(Index column, const Group group, const ThinPart& shared,
                                    Index row, StreamPrefetcher& ahead) {
    const ThinPart part = shared;
    for (; column < part.length; column += kVectors * lanes()) {
      if constexpr (kVectors > 1) {
        const Index whole = (part.length - column) / lanes();
        // Two tiles of two vectors beat one of three and one of a single vector.
        if (whole < kVectors || (kVectors == 3 && whole == 4)) {
          return MixTile<T, kRows, (kVectors + 1) / 2>::run_from(column, group, shared, row, ahead);
        }
      }
      ahead.advance(kRows * group.count * std::min(kVectors * lanes(), part.length - column));
      mix(group, part, row, column, (void(kSum), hn::Zero(kFloats))...);
    }
  }

  static void run(const Group group, const ThinPart& part, Index row, StreamPrefetcher& ahead) {
    run_from(0, group, part, row, ahead);
  }
};

template <class T, class Heights = std::make_index_sequence<kThinRows>>
struct Thin;

template <class T, std::size_t... kHeight>
struct Thin<T, std::index_sequence<kHeight...>> {
  using Run = void (*)(Group, const ThinPart&, Index, StreamPrefetcher&);

  static constexpr Index dot_columns(Index rows) { return std::min<Index>(columns_for(rows), 4); }
  static constexpr Index mix_vectors(Index rows) { return rows == 1 ? 8 : dot_columns(rows); }

  // Hands each group of right rows to each part, as `adapt` alters it for the group's first row.
  template <class Adapt>
  static HWY_INLINE void run(const ThinProduct& product, const Run* tiles, const Adapt& adapt) {
    const Rows right = product.right;
    const Index size = product.group;
    Index work = 0;
    for (const ThinPart& part : product.parts) work += part.rows * part.length * right.count;
    StreamPrefetcher ahead(product.upcoming, work);
    const bool listed = right.table != nullptr && right.skip == 0;
    std::array<const std::byte*, kLargestMixGroup> rows;
    for (Index first = 0; first < right.count; first += size) {
      const Group group = {listed ? right.table + first : rows.data(),
                           std::min(size, right.count - first)};
      for (Index j = 0; !listed && j < group.count; ++j) rows[j] = right[first + j];
      for (ThinPart part : product.parts) {
        adapt(part, first);
        // Passes of nearly equal height.
        for (Index row = 0, height = 0; row < part.rows; row += height) {
          height = kNextHeight[part.rows - row];
          tiles[height - 1](group, part, row, ahead);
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

  static void dot(const ThinProduct& product) {
    static constexpr Run kTiles[] = {DotTile<T, kHeight + 1, dot_columns(kHeight + 1)>::run...};
    run(product, kTiles, [](ThinPart& part, Index first) { part.sums.data += first; });
  }

  static void mix(const ThinProduct& product) {
    static constexpr Run kTiles[] = {MixTile<T, kHeight + 1, mix_vectors(kHeight + 1)>::run...};
    run(product, kTiles, [](ThinPart& part, Index first) {
      part.left.data += first;
      if (first > 0) part.carry = kOnes.data();
    });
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
