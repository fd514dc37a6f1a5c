// The blocks and tasks of gemm and Linear.
#pragma once

#include <algorithm>

#include "ops/blocking/machine.h"

namespace attnkit {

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
  Index left_f32_stride = 0;     // the same as f32_stride, for a left operand that is by columns
  bool out_suits_tiles = false;  // they can write its type
};

// The size of one right operand. These may choose the order of a sum, and the batch may not.
inline bool is_past_l1(const GemmShape& shape) { return product_of(shape.n, shape.k) > 1 << 15; }
inline bool is_past_l2(const GemmShape& shape) { return product_of(shape.n, shape.k) > 1 << 18; }
inline bool is_large(const GemmShape& shape) { return product_of(shape.n, shape.k) > 1 << 20; }
inline bool is_very_large(const GemmShape& shape) { return product_of(shape.n, shape.k) > 1 << 22; }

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
  // All of a task's columns are one group, and slices are a few tiles high. So the output and the
  // left operand go by nearly in order.
  bool scans = false;
  bool prefetches_left = false;  // in a scan: each slice's left rows, during the slice before
  Index mix_group = 0;  // the right rows that a thin product mixes between two updates of its sums
  Packing packing = Packing::beforehand;
  Aliasing left_aliasing = Aliasing::avoid;
  bool reads_left_columns = false;  // where they lie, if the tiles can
  Index matrices = 1;               // of one task; it has several only if they are whole
  Index rows = 0;
  Index columns = 0;
  Index slice_rows = 0;     // of those rows, as many as stay in L2
  Index group_columns = 0;  // of those columns, as many as are packed together, or slices share
  Index unsliced_group_columns = 0;  // the same, in a task that has only one slice
  Index depth_block = 0;      // for tiles, at most kDepthBlock; with packed weights, just that
  Index dot_depth = 0;        // a thin dot product takes a block in parts of this size
  bool shares_depth = false;  // each block of depth of each task is handed out by itself
  Index row_blocks = 0;
  Index column_blocks = 0;
};

// With so few rows, a dot tile takes a row of each stream, and prefetching is left to the hardware.
inline constexpr Index kStreamedDotRows = 3;
inline constexpr Index kMostDotParts = 4;

// Whether the transposed product would be faster, though it has to scatter its output.
bool has_too_few_columns(const GemmShape& shape, const Machine& machine);

// A small output of great depth is the sum of a batch of products, each over a span of the depth.
// What the spans leave over is one more product.
struct DepthSpans {
  Index count = 1;
  Index depth = 0;
};
DepthSpans spans_for(const GemmShape& shape);

GemmPlan plan_gemm(const GemmShape& shape, const Machine& machine);
// Its second half, which completes a plan that says only how the operands are read.
GemmPlan cut_into_tasks(GemmPlan plan, const GemmShape& shape, const Machine& machine);
// The tasks that add up so many m × n results.
GemmPlan plan_sum_of_spans(Index spans, Index m, Index n, const Machine& machine);

}  // namespace attnkit
