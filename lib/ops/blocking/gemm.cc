// How a product reads its operands, and so the order of its sums. The threads have no say in this.
#include "ops/blocking/gemm.h"

#include <algorithm>
#include <bit>
#include <optional>

namespace attnkit {
namespace {

constexpr Index kThinMixDepth = 512;
constexpr Index kStreamedMixGroup = 8;
constexpr Index kShortestSpan = 1024;

// Whether so many, in the lanes of tiles, would leave a quarter of those idle.
bool wastes_lanes(Index count, const Machine& machine) {
  return 4 * count <= 3 * round_up(count, std::min<Index>(machine.panel_width, 16));
}

bool comes_from_memory(const GemmShape& shape) {
  return is_large(shape) || product_of(shape.batch, shape.n, shape.k) > 1 << 21;
}

// Whether each row of an f32 operand starts at the same place in its page, and so in the L1 cache.
bool rows_share_sets(const GemmShape& shape) {
  return shape.f32_stride > 0 && shape.f32_stride % 4096 == 0;
}

// Up to so many rows, tall tiles lose less by reading any f32 operand in place than by packing.
bool tiles_read_in_place(const GemmShape& shape, const Machine& machine) {
  if (shape.f32_stride == 0 || !is_past_l2(shape)) return false;
  if (!machine.wide_zen) return is_wide_intel(machine) && shape.m <= 36;
  if (!rows_share_sets(shape)) return shape.m <= 96;
  return shape.m <= (is_large(shape) ? 40 : least_packing_rows(machine.tile_rows) - 1);
}

// Whether tiles would have too little arithmetic to hide the wait for the left operand.
bool waits_for_left(const GemmShape& shape, const Machine& machine) {
  const Index k = shape.k;
  const bool slow_cache = is_wide_intel(machine);
  const Index most_columns = k <= 128 || slow_cache ? 256 : 128;
  if (shape.left_by_columns || shape.m < 1024 || shape.n > most_columns) return false;
  // The output crowds it out of the caches too, but very shallow slices do not repay their set-up.
  return product_of(shape.batch, shape.m, k < 64 ? k : k + shape.n) > 1 << (slow_cache ? 19 : 22);
}

// The same for the output, if they wrote it one panel's width at a time.
bool waits_for_output(const GemmShape& shape) {
  if (shape.k > 48 || shape.m < 48) return false;
  const double outputs = product_of(shape.batch, shape.m, shape.n);
  if (shape.n >= 512) return outputs > 1 << 18;
  return shape.n >= 256 && shape.batch > 1 && outputs > 1 << 22;
}

Packing packing_for(const GemmShape& shape, const GemmPlan& plan, const Machine& machine) {
  if (shape.f32_stride == 0 || plan.scans) return Packing::beforehand;
  if (tiles_read_in_place(shape, machine)) return Packing::never;
  // Tiles go over the rows where they lie at full speed, if those stay in L2 and share pages.
  const bool close = shape.f32_stride < 4096 && !is_past_l2(shape);
  return close && shape.m <= 6 * machine.tile_rows ? Packing::never : Packing::in_first_tile;
}

// Tall tiles win from very few rows, if their operand's rows run across the lanes.
std::optional<Index> most_rows_to_mix(const GemmShape& shape, const Machine& machine) {
  // A last panel that is not whole has to be packed, which a narrow product does not repay.
  if (shape.n % machine.panel_width != 0 && shape.n < 200) return std::nullopt;
  if (!machine.wide_zen) {
    if (!tiles_read_in_place(shape, machine)) return std::nullopt;
    return is_large(shape) ? 12 : 7;
  }
  if (shape.in_bf16) return is_large(shape) ? 12 : 7;
  if (shape.f32_stride == 0) return kMostThinRows;  // tiles would have to pack it first
  if (is_past_l2(shape)) return rows_share_sets(shape) ? 8 : 6;
  return rows_share_sets(shape) ? std::nullopt : std::optional(kThinRowsOnePass);
}

// Up to here, tiles would not repay their way of reading the right operand.
Index most_thin_rows(const GemmShape& shape, const GemmPlan& plan, const Machine& machine) {
  if (shape.right == RightLayout::across) {
    if (const auto most = most_rows_to_mix(shape, machine)) return *most;
    if (shape.in_bf16 || is_large(shape)) return 16;
    if (plan.packing == Packing::beforehand) return kMostThinRows;
    return plan.packing == Packing::never ? machine.tile_rows + 1
                                          : least_packing_rows(machine.tile_rows) - 1;
  }
  // Short dot products spend their time on summing lanes.
  if (shape.right != RightLayout::along || shape.k <= 16) return 0;
  if (shape.in_bf16) return machine.wide_zen && shape.k >= 256 ? 6 : kThinRowsOnePass;
  const Index most = !machine.wide_zen ? kMostThinRows : is_very_large(shape) ? 16 : 26;
  return std::clamp(shape.k / 16, kThinRowsOnePass, most);
}

// Zen 5 does best on several left rows if it reads a short piece of each right row, in order, and
// fetches it straight into L1.
bool dots_in_pieces(const GemmShape& shape, const Machine& machine) {
  return machine.wide_zen && shape.m > kThinRowsOnePass && shape.k >= 1024 && is_large(shape);
}

// Left rows that go over the right operand several times must stay in L1.
Index dot_depth_for(const GemmShape& shape, const Machine& machine) {
  if (shape.m > kThinRowsOnePass) return dots_in_pieces(shape, machine) ? 512 : 768;
  if (!machine.wide_zen) return 2048;
  return shape.m <= kStreamedDotRows ? 4096 : 1024;
}

Index depth_block_for(const GemmShape& shape, const GemmPlan& plan, const Machine& machine) {
  if (plan.thin) {
    if (shape.right == RightLayout::along) {
      // Many left rows would crowd a small L2 with a block of several parts.
      const bool one_part = machine.wide_zen ? dots_in_pieces(shape, machine) : shape.m >= 16;
      return (one_part ? 1 : kMostDotParts) * plan.dot_depth;
    }
    return shape.k <= kThinMixDepth ? kThinMixDepth : shareable_block(shape.k, kThinMixDepth);
  }
  const bool in_place = is_wide_intel(machine) && tiles_read_in_place(shape, machine);
  const bool packs = is_large(shape) && plan.packing == Packing::in_first_tile && shape.m <= 64;
  if (!in_place && !packs) return kDepthBlock;
  // Each step of depth is a stream from memory, and at some strides only 64 of them stay in L2.
  // Adding up the blocks is a run of additions too, so a great depth needs longer ones.
  const Index least = shape.m <= 8 ? 32 : shape.m <= 36 ? 64 : 128;
  return std::clamp(even_size(shape.k, kDepthBlock, kDepthUnit), least, kDepthBlock);
}

bool prefetches_columns(const GemmShape& shape, const GemmPlan& plan, const Machine& machine) {
  if (!plan.thin) return !plan.scans && tiles_read_in_place(shape, machine);
  if (!machine.wide_zen || shape.right != RightLayout::across || shape.n < 256) return false;
  const bool f32 = shape.f32_stride > 0;
  if (shape.m > (f32 ? kThinRowsOnePass : kStreamedDotRows)) return is_past_l2(shape);
  // Fewer rows do little but load. Streams are then a little faster from memory, and much slower
  // from the last level of cache.
  const bool may_be_cached =
      product_of(shape.n, shape.k) <= (rows_share_sets(shape) ? 1 << 22 : 1 << 23);
  return f32 && shape.n >= 1024 && is_large(shape) && may_be_cached;
}

// The hardware follows a group of 32 f32 rows by itself, unless they share sets.
Index mix_group_for(const GemmShape& shape, const GemmPlan& plan) {
  if (plan.streams > 0) return kStreamedMixGroup;
  const bool followed = plan.prefetches_columns && shape.f32_stride > 0 && !rows_share_sets(shape);
  return followed ? 32 : kLargestGroup;
}

Index streams_for(const GemmShape& shape, const Machine& machine) {
  if (shape.right == RightLayout::along) {
    if (dots_in_pieces(shape, machine)) return 1;
    if (!is_past_l1(shape) && shape.k < 512) return 0;  // such a batch is best read in order
    const bool even_if_cached =
        machine.wide_zen && shape.m <= kStreamedDotRows && is_past_l1(shape);
    return even_if_cached || comes_from_memory(shape) ? kStreams : 0;
  }
  // Mixing sums in the order that it reads, so the batch has no say. Streams cost little if the
  // operand turns out to be cached, and short rows are one long stream already.
  if (shape.n <= 64 || !is_past_l1(shape)) return 0;
  if (!machine.wide_zen) return kStreamedMixGroup;
  // Zen 5 follows the rows of a long group by itself, unless they are very many or crowd the cache.
  const bool crowded = rows_share_sets(shape) && shape.m < kThinRowsOnePass;
  return is_large(shape) || crowded ? kStreams : 0;
}

// Tiles jump about in a group of short rows, which the hardware does not follow. This costs a tenth
// if the last level of cache has them.
Index lead_in_order(const GemmShape& shape) {
  if (product_of(shape.batch, shape.n, shape.k) <= 1 << 22) return 0;
  if (shape.right == RightLayout::along) return std::max(2048 / shape.k, kDotGroup);
  return shape.m > 1 || shape.n < 128 ? kLargestGroup : 0;
}

Index lead_for(const GemmShape& shape, const GemmPlan& plan, const Machine& machine) {
  // Intel's hardware does not keep up with streams that several rows mix, even from its last level.
  const bool mixes_streams = plan.streams > 0 && shape.right == RightLayout::across && shape.m > 2;
  const bool past_l2 = plan.from_memory || is_past_l2(shape);
  if (is_wide_intel(machine) && mixes_streams && past_l2) return kStreams;
  if (!plan.from_memory) return 0;
  if (plan.streams == 0) return plan.thin ? lead_in_order(shape) : 0;
  if (shape.right == RightLayout::along) {
    if (dots_in_pieces(shape, machine)) return 2 * kStreams;
    return shape.m > (machine.wide_zen ? kThinRowsOnePass : kStreamedDotRows) ? kDotGroup : 0;
  }
  // A second pass over a group finds it cached, so the first must not wait for any of it.
  if (machine.wide_zen) return shape.m > 8 ? kStreamedMixGroup : kStreams;
  // Other hardware keeps up with few rows, or with an operand in the last level of cache.
  const bool past_caches =
      product_of(4, shape.n, shape.k) > static_cast<double>(machine.caches.last_level);
  return shape.m >= 8 && past_caches ? kStreams : 0;
}

// Cores with AVX-512 read one stream fastest.
Index panel_lead_for(const GemmShape& shape, const Machine& machine) {
  if (shape.right != RightLayout::packed) return 0;
  if (!machine.wide_zen) return is_wide_intel(machine) ? 3072 : 0;
  return is_very_large(shape) ? 16384 : 8192;
}

bool should_prefetch(const GemmShape& shape, const GemmPlan& plan, const Machine& machine) {
  if (plan.prefetches_left) return false;
  // On Zen 5 it costs nothing if a transposed operand turns out to be cached.
  if (machine.wide_zen && shape.right == RightLayout::along) return is_past_l1(shape);
  if (!plan.from_memory || plan.prefetches_columns) return false;
  // Along its rows most hardware prefetches a part, and with many left rows that is enough.
  if (shape.right == RightLayout::along) return shape.m <= 256;
  return shape.right == RightLayout::across;
}

// Where the L1 cache has a way for each row of a tile, a second thread on the core may leave too
// few. So rows that share one set are spared only a copy that would show: of many, for few columns.
Aliasing left_aliasing_for(const GemmShape& shape, const Machine& machine) {
  if (machine.caches.l1 < 4096 * machine.tile_rows) return Aliasing::avoid;
  return shape.m > kMostThinRows && shape.n <= 256 ? Aliasing::accept : Aliasing::accept_two_sets;
}

// Each step then reads a line of its own, so only Zen 5 has the L1 cache for more than short ones.
// A large operand from memory is better transposed, unless few columns would have to repay that.
bool should_read_left_columns(const GemmShape& shape, const Machine& machine) {
  const Index stride = shape.left_f32_stride;
  if (stride == 0) return false;
  if (!machine.wide_zen) return stride <= 4 * kCacheLine;
  return stride % 4096 != 0 && (shape.n <= 64 || product_of(shape.m, shape.k) <= 1 << 21);
}

// The depth that repays scattering the output, if tiles could have written a part panel of it.
Index least_transposed_depth(const GemmShape& shape, const Machine& machine) {
  const Index n = shape.n;
  if (!machine.writes_part_panels || !shape.out_suits_tiles)
    return shape.left_by_columns && n > 12 ? n : 0;
  if (shape.left_by_columns) return n <= kThinRowsOnePass ? 0 : shape.in_bf16 ? 4 * n : n * n / 6;
  return (shape.in_bf16 ? 3 : 1) * n * n + 12;
}

}  // namespace

bool has_too_few_columns(const GemmShape& shape, const Machine& machine) {
  const Index n = shape.n;
  if (n >= shape.m || n > 96) return false;
  // Zen 5 then reads the large operand in place, where it would have had to transpose it.
  const bool deep_and_tall = shape.k >= 16 * n && shape.m >= 4 * n;
  if (machine.wide_zen && shape.left_by_columns && deep_and_tall) return true;
  if (shape.k < least_transposed_depth(shape, machine)) return false;
  if (n <= kThinRowsOnePass) return true;
  if (shape.in_bf16 && !machine.wide_zen) return false;  // thin products would forgo AMX
  if (!wastes_lanes(n, machine)) return false;
  return n <= 12 || (n <= 24 && (shape.left_by_columns || shape.k >= 32 * n));
}

// Tasks that shared out a small output would each read most of both operands.
DepthSpans spans_for(const GemmShape& shape) {
  if (shape.k < 2 * kShortestSpan || shape.batch > 1 || std::max(shape.m, shape.n) > 256) return {};
  // A few rows are cheap to read again, and their dot products want long streams.
  if (shape.right == RightLayout::along && shape.m <= kMostThinRows && shape.n > 32) return {};
  // A span repays a thread, and is much larger than the result that it leaves behind.
  const double step_work =
      product_of(2, shape.m, shape.n) + kWorkPerLoad * product_of(1, shape.m + shape.n);
  const Index least =
      std::max(static_cast<Index>(kWorkPerThread / step_work), 16 * std::min(shape.m, shape.n));
  if (shape.k < 2 * least) return {};
  // Few cores do best on long spans. A power of two shares out evenly on most machines.
  const Index most = std::clamp<Index>(shape.k / std::max<Index>(least, 4096), 2, 64);
  const auto count = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(most)));
  return {count, round_down(shape.k / count, kDepthUnit)};
}

GemmPlan plan_gemm(const GemmShape& shape, const Machine& machine) {
  GemmPlan plan{.from_memory = comes_from_memory(shape),
                .prefetches_left = waits_for_left(shape, machine)};
  plan.scans = plan.prefetches_left || waits_for_output(shape);
  plan.packing = packing_for(shape, plan, machine);
  plan.thin = shape.m <= most_thin_rows(shape, plan, machine);
  plan.dot_depth = dot_depth_for(shape, machine);
  plan.depth_block = depth_block_for(shape, plan, machine);
  plan.prefetches_columns = prefetches_columns(shape, plan, machine);
  plan.streams = plan.thin && !plan.prefetches_columns ? streams_for(shape, machine) : 0;
  plan.mix_group = mix_group_for(shape, plan);
  plan.lead = lead_for(shape, plan, machine);
  plan.prefetches = should_prefetch(shape, plan, machine);
  plan.panel_lead = panel_lead_for(shape, machine);
  plan.left_aliasing = left_aliasing_for(shape, machine);
  plan.reads_left_columns = should_read_left_columns(shape, machine);
  return cut_into_tasks(plan, shape, machine);
}

}  // namespace attnkit
