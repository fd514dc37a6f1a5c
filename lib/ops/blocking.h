// Every block size, and how each call is cut into tasks. Pure arithmetic on shapes.
//
// A size that sets the order of a sum depends only on the target and on one row's or one sequence's
// own shape. Only the sizes of tasks follow the caches, the threads and the batch. That is what
// keeps a result's bits the same.
#pragma once

#include <algorithm>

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
};

Machine machine_of(const BackendSetup& setup);

// The longest run of additions into one register. Longer ones lose accuracy, and a panel this deep
// stays in the L1 cache.
inline constexpr Index kDepthBlock = 256;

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

// The threads worth waking for `work`, in floating-point operations or the time that as many take.
int workers_for(double work, int threads);

// Whether a right operand's depth runs along its rows or across them, if it has rows at all.
enum class RightLayout : std::uint8_t { packed, along, across, scattered };

struct GemmShape {
  Index batch = 1;
  Index m = 0;
  Index n = 0;
  Index k = 0;
  RightLayout right = RightLayout::packed;
  bool in_bf16 = false;  // the tiles would multiply in bf16, which thin products cannot
  Index f32_stride = 0;  // in bytes, of a right operand that is f32 and `across`; otherwise 0
  bool left_by_columns = false;
};

// When tiles get an unpacked right operand into panels.
enum class Packing : std::uint8_t { beforehand, in_first_tile, never };
// With fewer, the first tile would make its copy for less than one whole tile.
constexpr Index least_packing_rows(Index tile_rows) { return 2 * tile_rows; }

struct GemmPlan {
  Schedule schedule{};
  bool thin = false;         // few rows against an unpacked operand, which is read where it lies
  bool from_memory = false;  // the unpacked right operands are taken to be too big for the caches
  bool prefetches = false;   // tiles fetch the part that is packed next
  Index streams = 0;         // a thin product reads each as so many, or else in order
  Index lead = 0;            // and prefetches so many of its rows ahead, if any
  Index panel_lead = 0;      // for packed weights: see Product::lead
  // Tiles, thin or not, go down the caller's rows and fetch the next tile's columns instead.
  bool prefetches_columns = false;
  Index mix_group = 0;  // the right rows that a thin product mixes between two updates of its sums
  Packing packing = Packing::beforehand;
  Aliasing left_aliasing = Aliasing::avoid;
  Index rows = 0;  // of one task
  Index columns = 0;
  Index slice_rows = 0;       // of those rows, as many as stay in L2
  Index group_columns = 0;    // of those columns, as many as are packed together, or slices share
  Index depth_block = 0;      // for tiles, at most kDepthBlock; with packed weights, just that
  Index dot_depth = 0;        // a thin dot product takes a block in parts of this size
  bool shares_depth = false;  // each block of depth of each task is handed out by itself
  Index row_blocks = 0;
  Index column_blocks = 0;
};

// With so few rows, a dot tile takes a row of each stream, and prefetching is left to the hardware.
inline constexpr Index kStreamedDotRows = 3;
// A thin product of more rows may go over its right operand several times.
inline constexpr Index kThinRowsOnePass = 4;
inline constexpr Index kMostDotParts = 4;
// The columns of a right operand that is transposed as it is packed: as many as stay in L1, to
// spread the cost of a group.
constexpr Index transposed_columns(Index depth, Index panel_width) {
  return std::max(round_down(4096 / std::max<Index>(depth, 32), panel_width), panel_width);
}

// Whether the transposed product would be faster, though it has to scatter its output.
bool has_too_few_columns(const GemmShape& shape, const Machine& machine);

GemmPlan plan_gemm(const GemmShape& shape, const Machine& machine);

// Longer rows are summed in chunks of this size.
inline constexpr Index kSoftmaxChunk = 4096;

struct SoftmaxShape {
  Index matrices = 1;
  Index rows = 0;
  Index length = 0;
  bool strided = false;  // rows lie side by side
  bool plain = false;    // the kernels' pipeline could take them
  bool aligned = false;  // each output row starts on a cache line
};

struct SoftmaxPlan {
  Schedule schedule{};
  bool shares_rows = false;  // few long rows: a task is one chunk of one row
  bool pipelined = false;
  bool across_lanes = false;  // each lane takes a row
  Index group = 1;            // rows that go through each pass together
  Index rows = 1;             // of one task
  bool prefetches = false;
  bool bypass_cache = false;
};

SoftmaxPlan plan_softmax(const SoftmaxShape& shape, const Machine& machine);

// One sequence's attention. A KV head's rows are its queries times the query heads that share it.
struct SequenceShape {
  Index kv_heads = 0;
  Index group = 0;
  Index q_len = 0;
  Index kv_len = 0;
  Range keys;  // that any query may see
  Index dim = 0;
  Index v_dim = 0;
  DType v_type = DType::f32;  // the caller's, so that a widened copy is summed in the same order
  // Fast arithmetic skips partly hidden blocks, so under a window it wants them short.
  bool short_blocks = false;
  bool f32_output = true;   // rounding to a shorter type hides the error of long sums
  bool triangular = false;  // see AttentionProblem

  Index rows() const { return q_len * group; }
};

// How a sequence's sums are ordered.
struct SequenceBlocking {
  Index wide_rows = 0;    // these run with queries across the lanes
  Index thin_rows = 0;    // and these, the rest, as thin products
  Index spare_lanes = 0;  // the first panel is short of so many rows, in place of the last
  Index key_block = 0;
  Index value_group = 0;          // the values that thin panels take together
  Index score_run = kDepthBlock;  // the terms of a wide panel's score that f32 sums at a time
  Index leading_keys = 0;         // the sequence's first keys, which take leading_run instead
  Index leading_run = 0;
  Index split_keys = 0;  // keys are split over tasks at multiples of this
  Index first_split = 0;
  Index splits = 1;
  bool fast_pays = false;  // there are rows and keys enough to repay packing for fast arithmetic
};

// The head sizes at which fast arithmetic pays and cannot overflow.
inline constexpr Range kFastDims = {32, 4097};

// Longer rows are streams that most hardware prefetches well by itself.
constexpr bool prefetches_rows(Index length, const Machine& machine) {
  return length < 256 || machine.wide_zen;
}

// The caches and the threads have no say in this.
SequenceBlocking block_sequence(const SequenceShape& shape, const Machine& machine);

double attention_work(const SequenceShape& shape);

struct AttentionLoad {
  Index panels = 0;  // in the whole call, counting each head and split
  Index dim = 0;
  Index v_dim = 0;
  bool uneven = false;  // some rows see many more keys than others
  bool fast = false;    // keys cost several times as much to pack
};

Index most_panels_per_task(const AttentionLoad& load, int workers, const Machine& machine);

// What thin panels read of each token.
struct ThinSource {
  Index heads = 1;
  Index bytes = 0;           // from the start of the first head to the end of the last
  bool gapless_f32 = false;  // and each token follows the last
  bool in_pairs = false;     // bf16 that is not widened
};

// A lead is how many rows a product prefetches ahead of itself. None of this changes a sum.
struct ThinReading {
  Index key_group = 0;
  Index value_group = 0;
  Index key_lead = 0;
  Index value_lead = 0;
};

ThinReading plan_reading(const ThinSource& source, const SequenceBlocking& blocking,
                         const Machine& machine);

struct ThinLoad {
  Index tasks = 0;  // with one KV head each
  Index kv_heads = 0;
  Index head_bytes = 0;  // from one head to the next; 0 unless a token's heads lie side by side
  Index value_group = 0;
};

// For sequences that have no wide rows.
Index heads_per_task(const ThinLoad& load, int workers, const Machine& machine);

}  // namespace attnkit
