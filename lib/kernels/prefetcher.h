#pragma once

#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

// Prefetches a few rows at each of `calls` calls to advance(). All at once they would fill the
// core's queue of misses, and the multipliers would wait.
class Prefetcher {
 public:
  Prefetcher(const Upcoming& upcoming, Index calls)
      : next_(upcoming.rows),
        end_(upcoming.rows + upcoming.count),
        bytes_(upcoming.bytes),
        count_(upcoming.count),
        calls_(calls) {}

  HWY_INLINE bool done() const { return next_ == end_; }

  HWY_INLINE void advance() {
    for (credit_ += count_; credit_ > 0 && next_ != end_; credit_ -= calls_) {
      const std::uintptr_t row = address_of(*next_++);
      for (std::uintptr_t line = row & -kCacheLine; line < row + bytes_; line += 2 * kCacheLine) {
        prefetch(line);
        prefetch(line + kCacheLine);
      }
    }
  }

 private:
  const std::byte* const* next_;
  const std::byte* const* end_;
  Index bytes_;
  Index count_;
  Index calls_;
  Index credit_ = 0;
};

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
