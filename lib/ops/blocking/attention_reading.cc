#include "ops/blocking/attention_reading.h"

#include <algorithm>

namespace attnkit {
namespace {

constexpr Index kShortGroup = 2 * kStreams;
constexpr Index kManyRows = 256;

bool is_plain_f32(const Rows& rows) {
  return rows.type == DType::f32 && rows.step == 1 && rows.table == nullptr;
}

// Rows that alias in the cache and have gaps between them would get only part of L2.
bool has_no_gaps(const Rows& rows) { return is_plain_f32(rows) && rows.stride == 4 * rows.length; }

// Tiles for bf16 pairs are quick, so a group's set-up shows. They sum alike in any group.
ThinReading groups_in_pairs(const ThinSource& source, const SequenceBlocking& blocking) {
  if (source.heads > 1) return {32, 32};
  if (source.bytes <= 128) return {32, kLargestGroup};
  return {32, blocking.thin_rows <= kMemoryBoundRows ? 8 : source.bytes <= 256 ? 32 : 16};
}

// Long tokens wait in L1 while the heads take their turns, so only a few of them fit. Tiles for
// pairs would rather take tall groups from L2, unless that upsets unbroken streams from memory.
bool is_crowded(const ThinSource& source, Index rows, const Machine& machine) {
  if (rows > kThinRowsOnePass) return false;
  if (!machine.wide_zen && (rows > kMemoryBoundRows || source.heads == 1)) return false;
  if (source.in_pairs && !(source.gapless && source.from_memory)) return false;
  return source.bytes >= (source.type == DType::f32 ? 2048 : 4096);
}

}  // namespace

Aliasing key_aliasing(const Rows& keys) {
  return has_no_gaps(keys) ? Aliasing::accept_two_sets : Aliasing::avoid;
}

// A transposed copy takes time to make, and room in L2. But with few rows, the next block is
// prefetched so fast that it may push a large one out, and tiles then wait for every key.
bool reads_values_in_place(const Rows& values, Index task_rows, const Machine& machine) {
  if (!machine.wide_zen || !is_plain_f32(values)) return false;
  if (task_rows < kManyRows && 4 * values.count * values.length > machine.caches.l2 / 12)
    return false;
  return has_no_gaps(values) || !is_too_crowded(values.stride, Aliasing::avoid);
}

ThinReading plan_reading(const ThinSource& source, const SequenceBlocking& blocking,
                         const Machine& machine) {
  const Index rows = blocking.thin_rows;
  if (is_crowded(source, rows, machine)) {
    const Index value_group = source.in_pairs ? kShortGroup : blocking.value_group;
    return {kShortGroup, value_group, kShortGroup / 2, value_group / 2};
  }
  ThinReading reading = source.in_pairs ? groups_in_pairs(source, blocking)
                                        : ThinReading{kDotGroup, blocking.value_group};
  // One f32 row along one head does little but load. Zen 3 follows that by itself, but cores
  // with AVX-512 do not.
  const bool plain = source.heads == 1 && source.gapless && source.type == DType::f32;
  if (rows == 1 && plain && !has_many_registers(machine)) return reading;
  // A longer lead would crowd the L1 cache.
  const Index lead = (machine.wide_zen ? 10240 : 3072) / std::max(source.bytes, kCacheLine);
  const auto lead_of = [&](Index group) {
    return round_up(std::max(lead, group * 3 / 4), kStreams);
  };
  // Keys that take several passes are wanted all at once by the first, so they are fetched sooner
  // if they are short enough to wait in L1.
  const bool sooner = rows > kThinRowsOnePass && source.bytes <= 512;
  const Index keys_at_once = source.heads > 1 ? reading.key_group : kDotGroup;
  reading.key_lead = std::max(lead_of(keys_at_once), sooner ? 2 * kDotGroup : 0);
  reading.value_lead = lead_of(reading.value_group);
  return reading;
}

}  // namespace attnkit
