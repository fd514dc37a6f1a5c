#include "ops/thin_order.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>

#include "ops/interleaving.h"

namespace attnkit {
namespace {

// The bytes from each row of `from` to the same row of `to`, if that is one number.
std::optional<Index> shift_between(const Rows& from, const Rows& to) {
  const bool alike = from.table == to.table && from.type == to.type && from.count == to.count &&
                     from.stride == to.stride;
  if (!alike) return std::nullopt;
  return std::bit_cast<std::intptr_t>(to[0]) - std::bit_cast<std::intptr_t>(from[0]);
}

}  // namespace

void ThinOrder::move_to(const Rows& keys, const Rows& values) {
  const std::optional<Index> shift = shift_between(keys_, keys);
  if (shift && shift == shift_between(values_, values)) {
    skip_ = *shift;
    return;
  }
  keys_ = keys;
  values_ = values;
  skip_ = 0;
  interleave(keys, kStreams, table_);
  interleave(values, kStreams, table_ + keys.count);
}

void ThinOrder::append(std::span<const std::byte* const> next_keys) {
  // In integers, because without the skip an address may lie outside the keys.
  std::ranges::transform(next_keys, table_ + 2 * keys_.count, [skip = skip_](const std::byte* row) {
    return std::bit_cast<const std::byte*>(std::bit_cast<std::intptr_t>(row) - skip);
  });
}

}  // namespace attnkit
