// Weighted sums of long right rows on AMD's cores. A tile goes down a tall group and prefetches, in
// each row, the columns of the tile after it. That is about as quick from memory as reading the
// rows as streams, and much quicker from the last level of cache.
#pragma once

#include "kernels/thin_mix.h"

#if ATTNKIT_WIDE_ZEN

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {
namespace {  // keeps the tiles' long names out of the archive

// Where the right rows lie. They are evenly spaced.
struct LongRows {
  Index group_bytes;  // from a row to the same one of the next group
  bool share_sets;    // of the L1 cache
};

template <class T, Index kRows, Index kVectors,
          class Sums = std::make_index_sequence<kRows * kVectors>>
struct LongMixTile;

template <class T, Index kRows, Index kVectors, std::size_t... kSum>
struct LongMixTile<T, kRows, kVectors, std::index_sequence<kSum...>> {
  using Mix = MixTile<T, kRows, kVectors>;
  static constexpr Index kColumns = kVectors * HWY_MAX_BYTES / 4;
  static constexpr Index kBytes = kColumns * sizeof(T);

  // Goes back from the last byte, since a row may not start on a cache line.
  static HWY_INLINE void fetch(std::uintptr_t last_byte, bool share_sets) {
    for (Index back = round_down(kBytes - 1, kCacheLine); back >= 0; back -= kCacheLine) {
      share_sets ? prefetch_to_l2(last_byte - back) : prefetch(last_byte - back);
    }
  }

  static HWY_NOINLINE void run(const Group& shared_group, const ThinPart& shared,
                               const LongRows& shared_rows) {
    const Group group = shared_group;  // copies, which the stores cannot alias
    const LongRows rows = shared_rows;
    ThinPart part = shared;
    while (part.length >= kColumns) {
      const Index next = part.length > kColumns ? part.skip + kBytes : rows.group_bytes;
      const auto fetch_next = [&](const std::byte* const* two_rows) HWY_ATTR {
        fetch(address_of(two_rows[0]) + next + kBytes - 1, rows.share_sets);
        fetch(address_of(two_rows[1]) + next + kBytes - 1, rows.share_sets);
      };
      Mix::mix(group, part, fetch_next, (void(kSum), splat(-0.0F))...);
      Mix::move_on(part);
    }
    StreamPrefetcher idle;
    if (part.length > 0) Mix::run(shared_group, ThinPart(part), idle);
  }
};

}  // namespace
}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
