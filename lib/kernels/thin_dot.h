// The thin tile for dot products: the depth runs across the lanes.
#pragma once

#include "kernels/thin_group.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {
namespace {  // keeps the tiles' long names out of the archive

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

template <Index kRows>
HWY_INLINE void sum_lanes(const Matrix vectors, Index count, const float* carry,
                          const Matrix sums) {
  for (Index row = 0; row < kRows; ++row) {
    for (Index first = 0; first < kDotGroup && first < count; first += 4) {
      auto totals = sum_four(vectors[row] + first * lanes());
      float* to = sums[row] + first;
      if (carry != nullptr)
        totals = hn::MulAdd(hn::LoadU(Quad(), to), hn::Set(Quad(), carry[row]), totals);
      hn::StoreU(totals, Quad(), to);
    }
  }
}

// The last `count` elements of a row, which are fewer than a vector, and then zeros.
template <class T>
HWY_INLINE V load_end(const T* row, Index first, Index count) {
  // Without masked loads, it is quicker to take the row's last whole vector.
  if (!HWY_MEM_OPS_MIGHT_FAULT || first == 0) return load_some_f32(kFloats, row + first, count);
  return hn::SlideDownLanes(kFloats, load_wide(row + first + count - lanes()), lanes() - count);
}

// Dot products of kRows left rows, with a vector of partial sums for each. Their lanes are summed
// after a whole group, because doing it after each tile would leave the multipliers idle.
template <class T, Index kRows, Index kColumns,
          class Sums = std::make_index_sequence<kRows * kColumns>>
struct DotTile;

template <class T, Index kRows, Index kColumns, std::size_t... kSum>
struct DotTile<T, kRows, kColumns, std::index_sequence<kSum...>> {
  static_assert(kDotGroup % kColumns == 0 && kDotGroup % 4 == 0);
  using Shape = OuterProduct<kRows, kColumns>;

  static HWY_INLINE void dot(RowCursor<kRows> left, const T* const* right, Index depth,
                             const Matrix vectors, StreamPrefetcher& ahead, Each<kSum>... sum) {
    Index k = 0;
    const auto step = [&](auto first, Index at) HWY_ATTR __attribute__((always_inline)) {
      Shape::template add<first>([&](Index row) HWY_ATTR { return load(left[row] + at); },
                                 [&](Index j) HWY_ATTR { return load_wide(right[j] + k + at); },
                                 sum...);
    };
    const auto advance = [&](Index count) HWY_ATTR {
      left.advance(count);
      k = opaque(k + count);
    };
    const auto two_steps = [&](auto first) HWY_ATTR __attribute__((always_inline)) {
      ahead.advance(2 * kRows * kColumns * lanes());
      step(first, 0);
      step(std::false_type(), lanes());
      advance(2 * lanes());
    };
    const Index paired = depth - depth % (2 * lanes());
    if (HWY_LIKELY(paired > 0)) {
      two_steps(std::true_type());
      while (k != paired) two_steps(std::false_type());  // NOLINT(bugprone-infinite-loop)
    }
    if (HWY_UNLIKELY(k != depth)) {
      ahead.advance(kRows * kColumns * (depth - k));
      if (k + lanes() <= depth) {
        step(std::false_type(), 0);
        advance(lanes());
      }
      if (k < depth) {
        float tails[kColumns][hn::MaxLanes(kFloats)];
        const Index count = opaque(depth) - k;
        for (Index j = 0; j < kColumns; ++j) put(load_end(right[j], k, count), tails[j]);
        Shape::add([&](Index row) HWY_ATTR { return load(left[row]); },
                   [&](Index j) HWY_ATTR { return load(tails[j]); }, sum...);
      }
    }
    (put(sum, vectors[Shape::row(kSum)] + Shape::column(kSum) * lanes()), ...);
  }

  static HWY_NOINLINE void run(const Group& group, const ThinPart& part,
                               StreamPrefetcher& shared_ahead) {
    StreamPrefetcher ahead = shared_ahead;  // a copy, which the stores cannot alias
    HWY_ALIGN_MAX float storage[kRows * kDotGroup * hn::MaxLanes(kFloats)];
    const Matrix vectors = {storage, kDotGroup * lanes()};
    const Index count = round_up(group.count, 4);
    for (Index first = 0; first < count; first += kColumns) {
      const T* columns[kColumns];
      for (Index j = 0; j < kColumns; ++j) columns[j] = as<T>(group.right[first + j] + part.skip);
      dot(RowCursor<kRows>(part.left), columns, part.length, vectors.from(0, first * lanes()),
          ahead, (void(kSum), hn::Zero(kFloats))...);
    }
    shared_ahead.resume(ahead);
    sum_lanes<kRows>(vectors, count, part.carry, part.sums);
  }
};

}  // namespace
}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
