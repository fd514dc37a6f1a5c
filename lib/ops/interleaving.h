#pragma once

#include <algorithm>
#include <array>

#include "core/rows.h"

namespace attnkit {

// An order that reads rows as a few long streams, which is how memory delivers most: a row from
// each stream in turn, and then what is left over.
class Interleaving {
 public:
  // An odd length keeps the streams in different cache sets.
  Interleaving(Index rows, Index streams)
      : rows_(rows), streams_(streams), length_(rows < streams ? 0 : (rows / streams - 1) | 1) {}

  Index row_at(Index place) const {
    return place < streams_ * length_ ? place % streams_ * length_ + place / streams_ : place;
  }

  // Calls visit(place, row_at(place)) for each place.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (Index i = 0; i < length_; ++i) {
      for (Index stream = 0; stream < streams_; ++stream) {
        visit(i * streams_ + stream, stream * length_ + i);
      }
    }
    for (Index i = streams_ * length_; i < rows_; ++i) visit(i, i);
  }

  // Writes where the first `count` places of evenly spaced rows start. It may go on to the end of a
  // turn of the streams.
  void list(const Rows& rows, Index count, const std::byte** table) const {
    const Index woven = std::min(count, streams_ * length_);
    const Index stride = rows.stride;
    for (Index i = 0; i < std::min(woven, streams_); ++i) table[i] = rows[i * length_];
    // The usual number of streams can stay in registers.
    if (streams_ == kStreams && woven >= kStreams) {
      std::array<const std::byte*, kStreams> starts;
      std::copy_n(table, kStreams, starts.begin());
      for (Index i = 1; i < ceil_div(woven, kStreams); ++i) {
        for (Index j = 0; j < kStreams; ++j) table[i * kStreams + j] = starts[j] + i * stride;
      }
    } else {
      for (Index i = streams_; i < woven; ++i) table[i] = table[i - streams_] + stride;
    }
    for (Index i = woven; i < count; ++i) table[i] = rows[i];
  }

 private:
  Index rows_;
  Index streams_;
  Index length_;
};

// Lists rows of step 1 in `table`, in that order.
inline Rows interleave(const Rows rows, Index streams, const std::byte** table) {
  const Interleaving order(rows.count, streams);
  if (rows.table == nullptr) {
    order.list(rows, rows.count, table);
  } else {
    order.for_each([&](Index place, Index row) { table[place] = rows[row]; });
  }
  return {.type = rows.type, .count = rows.count, .length = rows.length, .table = table};
}

}  // namespace attnkit
