// A quicker StreamPrefetcher for a group whose upcoming rows make kStreams evenly spaced runs with
// no gaps. It reads no table and takes no branches, which shows where tiles do little else.
#pragma once

#include "kernels/thin_group.h"

#if ATTNKIT_WIDE_ZEN

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

class RunPrefetcher {
 public:
  RunPrefetcher(const Upcoming& upcoming, Index work_per_row)
      : rate_(ceil_div(upcoming.bytes * kRateUnit, kStreams * std::max<Index>(work_per_row, 1))) {}

  // Returns false if the group's upcoming rows do not look like such runs.
  HWY_INLINE bool move_to(const Upcoming& upcoming, const Group& group) {
    if (group.first >= upcoming.count) {  // from here on there is nothing to fetch
      at_ = address_of(this);
      gap_ = rate_ = 0;
      return true;
    }
    // The last turn of the streams is left out, since it may be of rows that were left over.
    const Index turns = group.count / kStreams - 1;
    if (turns < 1 || group.first + group.count > upcoming.count) return false;
    const std::byte* const* const rows = upcoming.rows + group.first;
    const std::uintptr_t start = address_of(rows[0]);
    at_ = start + upcoming.skip;
    gap_ = static_cast<Index>(address_of(rows[1]) - start);
    return address_of(rows[kStreams * turns - 1]) ==
           start + (kStreams - 1) * gap_ + (turns - 1) * upcoming.bytes;
  }

  // Keeps up if the work uses no more than two lines for each stream.
  HWY_INLINE void advance(Index work) {
    fetch<0>();
    fetch<kCacheLine>();
    at_ += static_cast<std::uintptr_t>(work * rate_) / kRateUnit;
  }

  HWY_INLINE void resume(const RunPrefetcher& copy) { at_ = copy.at_; }

 private:
  // The compiler would give each address a register.
  template <Index kOffset>
  HWY_INLINE void fetch() const {
    static_assert(kStreams == 4);
    asm volatile(
        "prefetcht0 %c3(%0)\n\tprefetcht0 %c3(%0,%1)\n\t"
        "prefetcht0 %c3(%0,%1,2)\n\tprefetcht0 %c3(%0,%2)"
        :
        : "r"(at_), "r"(gap_), "r"(3 * gap_), "i"(kOffset));
  }

  static constexpr Index kRateUnit = 1 << 16;
  std::uintptr_t at_ = 0;
  Index gap_ = 0;
  Index rate_;  // the bytes that each run moves on in kRateUnit of work
};

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
