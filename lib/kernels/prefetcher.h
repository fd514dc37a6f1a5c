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

// Prefetches kStreams rows side by side, a line of each at a time, in step with `work` units.
class StreamPrefetcher {
 public:
  StreamPrefetcher(const Upcoming& upcoming, Index work)
      : next_(upcoming.rows),
        end_(upcoming.rows + (upcoming.bytes > 0 ? round_down(upcoming.count, kStreams) : 0)),
        bytes_(upcoming.bytes) {
    if (next_ == end_) return;
    work_per_turn_ = work / ((end_ - next_) / kStreams * ceil_div(bytes_, kCacheLine));
  }

  HWY_INLINE void advance(Index work) {
    if (next_ == end_) return;
    Index credit = credit_ + work;
    Index at = at_;
    const std::byte* const* next = next_;
    for (; credit > 0 && next != end_; credit -= work_per_turn_) {
      for (Index i = 0; i < kStreams; ++i) prefetch(address_of(next[i]) + at);
      at += kCacheLine;
      if (at >= bytes_) {
        at = 0;
        next += kStreams;
      }
    }
    credit_ = credit;
    at_ = at;
    next_ = next;
  }

 private:
  const std::byte* const* next_;
  const std::byte* const* end_;
  Index bytes_;
  Index work_per_turn_ = 0;
  Index credit_ = 0;
  Index at_ = 0;
};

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

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
