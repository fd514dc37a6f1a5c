// Lists a block's keys, then its values, then the first keys of the next block, in the order that
// thin products read them.
#pragma once

#include <span>

#include "core/buffer.h"
#include "core/rows.h"

namespace attnkit {

class ThinOrder {
 public:
  ThinOrder(Arena& arena, Index most_keys) : table_(arena.take<const std::byte*>(3 * most_keys)) {}

  // Most blocks lie just as the one before, further on. Those keep its list, and have a skip.
  void move_to(const Rows& keys, const Rows& values);
  // Call it when the entries of a table that move_to was given change.
  void forget() { keys_ = {}; }
  // No more than the block has keys.
  void append(std::span<const std::byte* const> next_keys);

  // Each row starts skip() bytes from where these say.
  Rows keys() const { return listed(keys_, 0); }
  Rows values() const { return listed(values_, keys_.count); }
  Index skip() const { return skip_; }
  Upcoming upcoming(Range places, Index bytes) const {
    return {table_ + places.begin, places.size(), bytes, skip_};
  }

 private:
  Rows listed(const Rows& rows, Index first) const {
    return {.type = rows.type, .count = rows.count, .length = rows.length, .table = table_ + first};
  }

  const std::byte** table_;
  Rows keys_;  // as they were listed
  Rows values_;
  Index skip_ = 0;
};

}  // namespace attnkit
