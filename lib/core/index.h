// Integer helpers for sizes and ranges.
#pragma once

#include <algorithm>
#include <cstdint>

namespace attnkit {

using Index = std::int64_t;

// Bounds every element count, byte reach and position, so that sums of them cannot overflow.
inline constexpr Index kMaxElements = Index{1} << 48;

inline constexpr Index kCacheLine = 64;

constexpr Index ceil_div(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index round_up(Index value, Index unit) { return ceil_div(value, unit) * unit; }
constexpr Index round_down(Index value, Index unit) { return value / unit * unit; }

// [begin, end)
struct Range {
  Index begin = 0;
  Index end = 0;

  constexpr Index size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr bool contains(Index value) const { return begin <= value && value < end; }
  constexpr bool operator==(const Range&) const = default;
};

constexpr Range intersection(Range a, Range b) {
  const Index begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

// Piece number `index` when [0, total) is cut into pieces of `size`.
constexpr Range piece(Index index, Index size, Index total) {
  return {index * size, std::min(total, (index + 1) * size)};
}

template <class Visit>
constexpr void for_each_piece(Range whole, Index size, const Visit& visit) {
  for (Index begin = whole.begin; begin < whole.end; begin += size) {
    visit(Range{begin, std::min(begin + size, whole.end)});
  }
}

}  // namespace attnkit
