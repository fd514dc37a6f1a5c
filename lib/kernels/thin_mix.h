// The thin tile for weighted sums of right rows: their columns run across the lanes.
#pragma once

#include "kernels/thin_group.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

// kRows left rows against kVectors vectors of each right row.
template <class T, Index kRows, Index kVectors,
          class Sums = std::make_index_sequence<kRows * kVectors>>
struct MixTile;

template <class T, Index kRows, Index kVectors, std::size_t... kSum>
struct MixTile<T, kRows, kVectors, std::index_sequence<kSum...>> {
  using Shape = OuterProduct<kRows, kVectors>;

  template <class AddOld>
  static HWY_INLINE void finish(const Matrix to, const AddOld& add_old, Each<kSum>... sum) {
    const RowCursor<kRows> sums(to);
    const auto at = [&](Index i)
                        HWY_ATTR { return sums[Shape::row(i)] + Shape::column(i) * lanes(); };
    (put(add_old(sum, at(kSum), Shape::row(kSum)), at(kSum)), ...);
  }

  static HWY_INLINE void mix(const Group group, const ThinPart& part, StreamPrefetcher& ahead,
                             Each<kSum>... sum) {
    RowCursor<kRows> left(part.left);
    const std::byte* const* right = group.right;
    const auto step = [&](auto first, Index j) HWY_ATTR __attribute__((always_inline)) {
      const T* values = as<T>(right[j] + part.skip);
      const auto load_right = [&](Index vector) HWY_ATTR {
        return kVectors == 1 ? load_some_f32(kFloats, values, part.length)
                             : load_wide(values + vector * lanes());
      };
      Shape::template add<first>([&](Index i) HWY_ATTR { return splat(left[i][j]); }, load_right,
                                 sum...);
    };
    const auto two_steps = [&](auto first) HWY_ATTR __attribute__((always_inline)) {
      ahead.advance(2 * kRows * kVectors * lanes());
      step(first, 0);
      step(std::false_type(), 1);
      left.advance(2);
      right += 2;
    };
    if (HWY_LIKELY(group.count >= 2)) {
      const std::byte* const* const end = right + (group.count & -2);
      two_steps(std::true_type());
      while (right != end) two_steps(std::false_type());
    }
    if (HWY_UNLIKELY(group.count % 2 != 0)) step(std::false_type(), 0);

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

  // Leaves the columns that are too few for this tile to a narrower one.
  static HWY_NOINLINE void run(const Group& shared_group, const ThinPart& shared,
                               StreamPrefetcher& shared_ahead) {
    const Group group = shared_group;  // copies, which the stores cannot alias
    ThinPart part = shared;
    StreamPrefetcher ahead = shared_ahead;
    const Index width = kVectors * lanes();
    // Two tiles of two vectors beat one of three and one of a single vector.
    const Index spared = kVectors == 3 && part.length / lanes() % 3 == 1 ? width : 0;
    for (; part.length >= (kVectors == 1 ? 1 : width + spared); part.length -= width) {
      mix(group, part, ahead, (void(kSum), splat(-0.0F))...);
      part.skip += width * Index{sizeof(T)};
      part.sums.data += width;
    }
    shared_ahead.resume(ahead);
    if constexpr (kVectors > 1) {
      using Narrower = MixTile<T, kRows, (kVectors + 1) / 2>;
      if (part.length > 0) Narrower::run(shared_group, ThinPart(part), shared_ahead);
    }
  }
};

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
