#pragma once

#include "kernels/registers.h"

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

// Prefetches kStreams rows side by side, from inside a tile's loop: a burst between tiles would
// leave both memory and the multipliers waiting.
class StreamPrefetcher {
 public:
  // `work_per_row` is what advance() is told for each row of the product that runs meanwhile.
  StreamPrefetcher(const Upcoming& upcoming, Index work_per_row)
      : upcoming_(upcoming),
        work_per_turn_(ceil_div(kStreams * work_per_row,
                                std::max<Index>(ceil_div(upcoming.bytes, kCacheLine), 1))) {}

  // Each group starts afresh, so that the branches repeat and can be predicted.
  HWY_INLINE void move_to(Index row) {
    const bool any = row + kStreams <= upcoming_.count && upcoming_.bytes > 0;
    credit_ = any ? 0 : kNever;
    if (any) rows_ = upcoming_.rows + row;
    at_ = 0;
  }

  HWY_INLINE void advance(Index work) {
    credit_ -= work;
    if (credit_ >= 0) return;
    do fetch_a_line_of_each();
    while (HWY_UNLIKELY(credit_ < 0));
  }

  HWY_INLINE void resume(const StreamPrefetcher& copy) {
    rows_ = copy.rows_;
    at_ = copy.at_;
    credit_ = copy.credit_;
  }

 private:
  HWY_INLINE void fetch_a_line_of_each() {
    for (Index i = 0; i < kStreams; ++i) prefetch(address_of(rows_[i]) + at_);
    credit_ += work_per_turn_;
    at_ += kCacheLine;
    if (HWY_LIKELY(at_ < upcoming_.bytes)) return;
    at_ = 0;
    rows_ += kStreams;
    if (upcoming_.rows + upcoming_.count - rows_ < kStreams) credit_ = kNever;
  }

  static constexpr Index kNever = std::numeric_limits<Index>::max() / 2;
  Upcoming upcoming_;
  Index work_per_turn_;
  const std::byte* const* rows_ = nullptr;
  Index at_ = 0;
  Index credit_ = kNever;
};

// Walks through the panels that come next, from inside a tile's loop.
class Lookahead {
 public:
  Lookahead() = default;

  // Takes the next panel.
  static Lookahead in_order(Index bytes_per_turn) {
    return {0, bytes_per_turn / 2, bytes_per_turn, false};
  }
  // Takes the next panel as two streams, which memory delivers faster.
  static Lookahead in_halves(Index bytes_per_turn, Index panel_bytes) {
    return {0, panel_bytes / 2, bytes_per_turn / 2, false};
  }
  static Lookahead in_quarters(Index bytes_per_turn, Index panel_bytes) {
    return {0, panel_bytes / 4, ceil_div(bytes_per_turn, 4), true};
  }
  // Faster still, but it overflows L1: a different quarter of each of the next four panels.
  static Lookahead in_four_panels(Index bytes_per_turn, Index panel_bytes) {
    return {3 * panel_bytes / 4, 3 * panel_bytes / 4, ceil_div(bytes_per_turn, 4), true};
  }

  HWY_INLINE void start_at(const float* next_panel) { at_ = address_of(next_panel) + lead_; }
  HWY_INLINE void resume(const Lookahead& copy) { at_ = copy.at_; }

  HWY_INLINE void fetch() {
    prefetch(at_);
    prefetch(at_ + gap_);
    if (four_streams_) {
      prefetch(at_ + 2 * gap_);
      prefetch(at_ + 3 * gap_);
      if (HWY_MAX_BYTES >= kCacheLine && pace_ > kCacheLine) {
        for (Index i = 0; i < 4; ++i) prefetch(at_ + i * gap_ + kCacheLine);
      }
    }
    at_ = opaque(at_ + pace_);
  }

  // For a walk in order whose turns are many lines long.
  HWY_INLINE void fetch_every_line() {
    for (const std::uintptr_t end = at_ + pace_; at_ < end; at_ += kCacheLine) prefetch(at_);
  }

 private:
  Lookahead(Index lead, Index gap, Index pace, bool four_streams)
      : lead_(lead), gap_(gap), pace_(pace), four_streams_(four_streams) {}

  std::uintptr_t at_ = 0;
  Index lead_ = 0;
  Index gap_ = 0;   // between the addresses of one turn
  Index pace_ = 0;  // from one turn to the next
  bool four_streams_ = false;
};

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
