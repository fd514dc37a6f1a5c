// The thin tile for weighted sums of right rows: their columns run across the lanes.
#pragma once

#include "kernels/thin_group.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {
namespace {  // keeps the tiles' long names out of the archive

// On the oldest targets more tiles are not worth their size.
constexpr bool kHasRaggedTiles = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

// kRows left rows against kVectors vectors of each right row. If kRagged, the row ends inside the
// last vector, which then overlaps the one before.
template <class T, Index kRows, Index kVectors, bool kRagged = false,
          class Sums = std::make_index_sequence<kRows * kVectors>>
struct MixTile;

template <class T, Index kRows, Index kVectors, bool kRagged, std::size_t... kSum>
struct MixTile<T, kRows, kVectors, kRagged, std::index_sequence<kSum...>> {
  using Shape = OuterProduct<kRows, kVectors>;
  // A tile of five vectors, for heads such as 72 and 80. It is ragged, but may end on a whole one.
  static constexpr bool kHasFive = kHasRaggedTiles && kManyRegisters && columns_for(kRows) >= 5;

  template <bool kFirst>
  static HWY_INLINE void step(const RowCursor<kRows>& left, Index j, const std::byte* const* right,
                              const ThinPart& part, Each<kSum>&... sum) {
    const T* values = as<T>(right[j] + part.skip);
    const auto load_right = [&](Index vector) HWY_ATTR {
      if (kVectors == 1) return load_some_f32(kFloats, values, part.length);
      const bool overlaps = kRagged && vector + 1 == kVectors;
      return load_wide(values + (overlaps ? part.length - lanes() : vector * lanes()));
    };
    Shape::template add<kFirst>([&](Index row) HWY_ATTR { return splat(left[row][j]); }, load_right,
                                sum...);
  }

  template <class AddOld>
  static HWY_INLINE void finish(const Matrix to, const AddOld& add_old, Each<kSum>... sum) {
    const RowCursor<kRows> sums(to);
    const auto at = [&](Index i)
                        HWY_ATTR { return sums[Shape::row(i)] + Shape::column(i) * lanes(); };
    (put(add_old(sum, at(kSum), Shape::row(kSum)), at(kSum)), ...);
  }

  // `prefetch_for` is given each two right rows before their steps.
  template <class Prefetch>
  static HWY_INLINE void mix(const Group group, const ThinPart& part, const Prefetch& prefetch_for,
                             Each<kSum>... sum) {
    RowCursor<kRows> left(part.left.from(0, group.first));
    const std::byte* const* right = group.right;
    const auto two_steps = [&](auto first) HWY_ATTR __attribute__((always_inline)) {
      prefetch_for(right);
      step<first>(left, 0, right, part, sum...);
      step<false>(left, 1, right, part, sum...);
      left.advance(2);
      right += 2;
    };
    if (HWY_LIKELY(group.count >= 2)) {
      const std::byte* const* const end = right + (group.count & -2);
      two_steps(std::true_type());
      while (right != end) two_steps(std::false_type());
    }
    if (HWY_UNLIKELY(group.count % 2 != 0)) step<false>(left, 0, right, part, sum...);

    if constexpr (kRagged) {
      const Index overlap = kVectors * lanes() - part.length;
      ((sum = Shape::column(kSum) + 1 < kVectors ? sum : hn::SlideDownLanes(kFloats, sum, overlap)),
       ...);
    }

    const auto whole = [](V value, const float* old, Index /*row*/)
                           HWY_ATTR { return hn::Add(load(old), value); };
    const auto scaled = [&](V value, const float* old, Index row) HWY_ATTR {
      return hn::MulAdd(load(old), splat(part.carry[row]), value);
    };
    const auto none = [](V value, const float* /*old*/, Index /*row*/) HWY_ATTR { return value; };
    if (HWY_LIKELY(group.first > 0)) return finish(part.sums, whole, sum...);
    if (part.carry != nullptr) return finish(part.sums, scaled, sum...);
    finish(part.sums, none, sum...);
  }

  static HWY_INLINE void move_on(ThinPart& part) {
    part.skip += kVectors * lanes() * Index{sizeof(T)};
    part.length -= kVectors * lanes();
    part.sums.data += kVectors * lanes();
  }

  // Whether a tile of this width is the one to start on `length` columns. Two tiles of several
  // vectors beat a wider one and one of a single vector.
  static HWY_INLINE bool suits(Index length) {
    const Index width = kVectors * lanes();
    if (kVectors == 1) return length > 0;
    if (kRagged) return length > width - lanes() && length <= width;
    const bool leaves_one = length > width && length <= width + lanes();
    const bool avoids_one =
        kVectors == 3 || (kVectors == 4 && HWY_TARGET == HWY_AVX2) || (kVectors >= 4 && kHasFive);
    return length >= width && (!leaves_one || !avoids_one);
  }

  static HWY_NOINLINE void run_while_suited(const Group& shared_group, const ThinPart& shared,
                                            StreamPrefetcher& shared_ahead) {
    const Group group = shared_group;  // copies, which the stores cannot alias
    ThinPart part = shared;
    StreamPrefetcher ahead = shared_ahead;
    const auto advance = [&](const std::byte* const* /*two_rows*/) HWY_ATTR
        __attribute__((always_inline)) { ahead.advance(2 * kRows * kVectors * lanes()); };
    do {
      mix(group, part, advance, (void(kSum), splat(-0.0F))...);
      move_on(part);
    } while (!kRagged && suits(part.length));
    shared_ahead.resume(ahead);
    if (!kRagged && part.length > 0) run(shared_group, ThinPart(part), shared_ahead);
  }

  static HWY_INLINE void run(const Group& group, const ThinPart& part, StreamPrefetcher& ahead) {
    if (suits(part.length)) return run_while_suited(group, part, ahead);
    if constexpr (kVectors > 1 && !kRagged) {
      if constexpr (kHasRaggedTiles) {
        using Ragged = MixTile<T, kRows, kVectors, true>;
        if (Ragged::suits(part.length)) return Ragged::run_while_suited(group, part, ahead);
      }
      if constexpr (kVectors == 4 && kHasFive) {
        using Five = MixTile<T, kRows, 5, true>;
        if (Five::suits(part.length)) return Five::run_while_suited(group, part, ahead);
      }
      constexpr Index kNext = kVectors == 4 && kHasRaggedTiles ? 3 : (kVectors + 1) / 2;
      MixTile<T, kRows, kNext>::run(group, part, ahead);
    }
  }
};

}  // namespace
}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
