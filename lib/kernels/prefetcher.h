#pragma once

#include "kernels/registers.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

// Prefetches kStreams rows side by side, from inside a tile's loop: a burst between tiles would
// leave both memory and the multipliers waiting.
class StreamPrefetcher {
 public:
  StreamPrefetcher() = default;  // fetches nothing
  // `work_per_row` is what advance() is told for each row of the product that runs meanwhile.
  StreamPrefetcher(const Upcoming& upcoming, Index work_per_row)
      : upcoming_(upcoming),
        end_(upcoming.skip + upcoming.bytes),
        work_per_fetch_(ceil_div(kStreams * work_per_row,
                                 std::max<Index>(ceil_div(upcoming.bytes, kCacheLine), 1))) {}

  // Spreads the rows over so many turns of a loop.
  static HWY_INLINE StreamPrefetcher over_turns(Upcoming upcoming, Index turns) {
    if (upcoming.count < kStreams) return {};
    // A row that starts inside a cache line may end in one more.
    const std::uintptr_t starts = address_of(upcoming.rows[0]) | address_of(upcoming.rows[1]);
    if (starts % kCacheLine != 0) upcoming.bytes += kCacheLine;
    StreamPrefetcher prefetcher(upcoming, kTurnWork * turns / upcoming.count);
    prefetcher.move_to(0);
    return prefetcher;
  }

  // Counts those turns in one register. A copy of the whole prefetcher would crowd a large tile's.
  class Turns {
   public:
    HWY_INLINE explicit Turns(StreamPrefetcher& owner) : owner_(owner), credit_(owner.credit_) {}
    Turns(const Turns&) = delete;
    Turns& operator=(const Turns&) = delete;
    HWY_INLINE ~Turns() { owner_.credit_ = credit_; }

    HWY_INLINE void next() {
      credit_ -= kTurnWork;
      while (HWY_UNLIKELY(credit_ < 0)) opaque(&owner_)->fetch_a_line_of_each(credit_);
    }

   private:
    StreamPrefetcher& owner_;
    Index credit_;
  };

  // Each group starts afresh, so that the branches repeat and can be predicted.
  HWY_INLINE void move_to(Index row) {
    const bool any = row + kStreams <= upcoming_.count && upcoming_.bytes > 0;
    credit_ = any ? 0 : kNever;
    if (any) rows_ = upcoming_.rows + row;
    at_ = upcoming_.skip;
  }

  HWY_INLINE void advance(Index work) {
    credit_ -= work;
    if (credit_ >= 0) return;
    do fetch_a_line_of_each(credit_);
    while (HWY_UNLIKELY(credit_ < 0));
  }

  HWY_INLINE void resume(const StreamPrefetcher& copy) {
    rows_ = copy.rows_;
    at_ = copy.at_;
    credit_ = copy.credit_;
  }

 private:
  HWY_INLINE void fetch_a_line_of_each(Index& credit) {
    for (Index i = 0; i < kStreams; ++i) prefetch(rows_[i], at_);
    credit += work_per_fetch_;
    at_ += kCacheLine;
    if (HWY_LIKELY(at_ < end_)) return;
    at_ = upcoming_.skip;
    rows_ += kStreams;
    if (upcoming_.rows + upcoming_.count - rows_ < kStreams) credit = kNever;
  }

  static constexpr Index kTurnWork = 1024;  // fine enough that rounding does not upset the pace
  static constexpr Index kNever = std::numeric_limits<Index>::max() / 2;
  Upcoming upcoming_;
  Index end_ = 0;
  Index work_per_fetch_ = 0;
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
  // Stays `lead` bytes ahead of the tile itself.
  static Lookahead by_lead(Index bytes_per_turn, Index panel_bytes, Index lead) {
    return {lead - panel_bytes, bytes_per_turn / 4, bytes_per_turn, true};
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

  // A negative lead reaches back into this panel, which need not lie just before the next.
  HWY_INLINE void start_at(const float* next_panel, std::uintptr_t panel_end = 0) {
    jump_from_ = lead_ < 0 ? panel_end : 0;
    jump_to_ = address_of(next_panel);
    at_ = (lead_ < 0 ? jump_from_ : jump_to_) + lead_;
  }
  HWY_INLINE void resume(const Lookahead& copy) { at_ = copy.at_; }

  HWY_INLINE void fetch() {
    prefetch(at_);
    prefetch(at_ + gap_);
    if (four_places_) {
      prefetch(at_ + 2 * gap_);
      prefetch(at_ + 3 * gap_);
      if (HWY_MAX_BYTES >= kCacheLine && pace_ > kCacheLine) {
        for (Index i = 0; i < 4; ++i) prefetch(at_ + i * gap_ + kCacheLine);
      }
      if (at_ + pace_ == jump_from_) at_ = jump_to_ - pace_;
    }
    at_ = opaque(at_ + pace_);
  }

  // For a walk in order whose turns are many lines long.
  HWY_INLINE void fetch_every_line() {
    for (const std::uintptr_t end = at_ + pace_; at_ < end; at_ += kCacheLine) prefetch(at_);
  }

 private:
  Lookahead(Index lead, Index gap, Index pace, bool four_places)
      : lead_(lead), gap_(gap), pace_(pace), four_places_(four_places) {}

  std::uintptr_t at_ = 0;
  std::uintptr_t jump_from_ = 0;
  std::uintptr_t jump_to_ = 0;
  Index lead_ = 0;
  Index gap_ = 0;   // between the addresses of one turn
  Index pace_ = 0;  // from one turn to the next
  bool four_places_ = false;
};

// The same for panels that lie in the caller's rows, which may all fall into one set of L1.
class RowLookahead {
 public:
  RowLookahead() = default;  // fetches nothing
  // A turn takes 1, 2 or 4 rows. `stride` is in bytes.
  RowLookahead(Index stride, Index depth, Index rows_per_turn)
      : stride_(stride),
        rows_per_turn_(rows_per_turn),
        span_(round_up(depth, rows_per_turn) * stride) {}

  // Each row is taken from its last byte back, since it may not start on a cache line.
  HWY_INLINE void start_at(const float* next_panel, std::uintptr_t /*panel_end*/) {
    at_ = address_of(next_panel) + 4 * panel_width() - 1;
    end_ = at_ + span_;
  }
  HWY_INLINE void resume(const RowLookahead& copy) { *this = copy; }

  HWY_INLINE void fetch() {
    if (at_ == end_) return;
    fetch_rows(1);
    if (rows_per_turn_ > 1) fetch_rows(1);
    if (rows_per_turn_ > 2) fetch_rows(2);
  }

 private:
  HWY_INLINE void fetch_rows(Index count) {
    for (Index row = 0; row < count; ++row) {
      for (Index back = 0; back < 4 * panel_width(); back += kCacheLine) prefetch_to_l2(at_ - back);
      at_ = opaque(at_ + stride_);
    }
  }

  Index stride_ = 0;
  Index rows_per_turn_ = 0;
  Index span_ = 0;  // from a panel's first row to where its walk ends
  std::uintptr_t at_ = 0;
  std::uintptr_t end_ = 0;
};

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
