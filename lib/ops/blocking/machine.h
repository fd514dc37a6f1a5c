// This folder has every block size, and how each call is cut into tasks: pure arithmetic on shapes.
// Here is what the operations share.
//
// A size that sets the order of a sum depends only on the target and on one row's or one sequence's
// own shape. Only the sizes of tasks follow the caches, the threads and the batch. That is what
// keeps a result's bits the same.
#pragma once

#include "core/backend.h"
#include "core/buffer.h"
#include "core/executor.h"
#include "core/index.h"
#include "core/kernel_set.h"

namespace attnkit {

struct Machine {
  Index panel_width = 0;
  Index tile_rows = 0;
  CacheSizes caches;
  int threads = 1;
  bool wide_zen = false;
  bool writes_part_panels = false;
};

constexpr bool has_many_registers(const Machine& machine) { return machine.tile_rows > 6; }

// Intel's cores with AVX-512, whose last level of cache is little quicker than memory. Arm's take
// the same choices, untimed.
constexpr bool is_wide_intel(const Machine& machine) {
  return has_many_registers(machine) && !machine.wide_zen;
}

Machine machine_of(const BackendSetup& setup);

// The longest run of additions into one register. Longer ones lose accuracy, and a panel this deep
// stays in the L1 cache.
inline constexpr Index kDepthBlock = 256;

// A thin product of more rows may go over its right operand several times.
inline constexpr Index kThinRowsOnePass = 4;

// Rows that lie a multiple of half a page apart crowd into two sets of the L1 cache, and of a whole
// page into one. This says which of those to copy before tiles read them.
enum class Aliasing : std::uint8_t { avoid, accept_two_sets, accept };

constexpr bool is_too_crowded(Index stride_bytes, Aliasing aliasing) {
  if (aliasing == Aliasing::accept) return false;
  return stride_bytes % (aliasing == Aliasing::avoid ? 2048 : 4096) == 0;
}

// A row stride for scratch, in floats: whole panels, and never one at which a tile's rows would
// compete for the same cache sets.
Index scratch_stride(Index length, Index panel_width);
Matrix take_matrix(Arena& arena, Index rows, Index length, Index panel_width);

// One for scratch that is read down its columns: an odd number of cache lines.
constexpr Index column_stride(Index length) { return round_up(length, 16) | 16; }

// About five microseconds of one core, which is what handing work to another thread can cost.
inline constexpr double kWorkPerThread = 500e3;

// The threads worth waking for `work`, in floating-point operations or the time that as many take.
int workers_for(double work, int threads);

// Operations that one core does in the time that it takes to bring in one element.
inline constexpr double kWorkPerLoad = 12;
inline constexpr double kWorkPerExp = 24;
// Enough that a thread which falls behind holds the others up only briefly.
inline constexpr Index kTasksPerWorker = 4;

constexpr double product_of(Index a, Index b, Index c = 1) {
  return static_cast<double>(a) * static_cast<double>(b) * static_cast<double>(c);
}

// The size of `blocks` nearly equal pieces of `total`, in whole units.
constexpr Index even_size(Index total, Index blocks, Index unit) {
  return round_up(ceil_div(total, blocks), unit);
}

// Equal blocks of depth up to `most`, and an even number of them, so that threads can share them.
constexpr Index shareable_block(Index total, Index most) {
  return even_size(total, 2 * ceil_div(total, 2 * most), kDepthUnit);
}

}  // namespace attnkit
