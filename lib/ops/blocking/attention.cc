#include "ops/blocking/attention.h"

#include <algorithm>
#include <ranges>

namespace attnkit {
namespace {

constexpr Index kMostHeads = 32;
// The tasks that a few queries on many keys are split into, at most.
constexpr Index kSplitTasks = 128;
// With no more queries than this, or fewer keys than this, PyTorch has about half its usual error.
constexpr Index kMostDecodeQueries = 3;
constexpr Index kFewKeys = 12;
constexpr Index kShortestKeyBlock = 96;

// Up to here, wide panels would not repay their idle lanes and their packing.
Index most_thin_rows(const SequenceShape& shape, const Machine& machine) {
  return machine.wide_zen && shape.v_type == DType::f32 && shape.dim <= 128 ? 24 : 28;
}

// Few where memory sets the speed, so that it is read nearly in order.
Index value_group_for(Index rows, const SequenceShape& shape, const Machine& machine) {
  if (machine.wide_zen && rows <= 8) {
    const Index bytes = shape.v_dim * size_of(shape.v_type) * (rows <= kMemoryBoundRows ? 2 : 1);
    return bytes <= 128 ? 32 : bytes <= 384 ? 16 : 8;
  }
  if (rows <= kMemoryBoundRows) return shape.v_dim <= 16 ? 32 : shape.v_dim <= 48 ? 16 : 8;
  return rows <= kThinRowsOnePass && shape.v_type == DType::f32 ? 16 : 32;
}

// Keeps wide panels well within twice PyTorch's error, which is the bound. Thin ones need no help.
void shorten_runs(const SequenceShape& shape, SequenceBlocking& blocking) {
  const Index quarter = std::clamp<Index>(even_size(shape.dim, 4, 16), 16, kDepthBlock);
  if (shape.q_len <= kMostDecodeQueries && shape.q_len < shape.kv_len) {
    blocking.score_run = quarter;
    blocking.key_block = kShortestKeyBlock;
  } else if (shape.dim <= kDepthBlock) {
    blocking.score_run = kDepthBlock / 2;  // in one run, a head of 256 would be close to the bound
    // In a sequence of any length, because it may be a short one that was padded.
    blocking.leading_keys = kFewKeys;
    blocking.leading_run = quarter;
  }
}

// Thin products want long streams, where there are keys enough to share out. Half types need more
// keys to repay a block's set-up.
Index thin_key_block(const SequenceShape& shape, Index all_keys) {
  const Index enough = shape.v_type == DType::f32 ? kSplitTasks * 1024 : 8192;
  // Merging costs more than a finer split gains, unless a lone head would leave a core idle.
  const Index half = std::clamp<Index>(even_size(all_keys, 2, kDepthUnit), 256, 512);
  const Index most = all_keys >= enough ? 1024 : half;
  // Threads that share out the blocks can each read whole tokens.
  const Index keys = shape.keys.size();
  return keys <= std::max<Index>(most, 512) ? most : shareable_block(keys, most);
}

// From that height down to half of it, the one whose last round of tasks ends soonest.
Index evened_height(Index most, const AttentionLoad& load, int workers) {
  const Index heads = ceil_div(load.panels, load.tallest);
  const auto time = [&](Index height) {
    const Index blocks = ceil_div(load.tallest, height);
    // Packing the keys costs about as much as one more panel.
    return ceil_div(heads * blocks, workers) * (ceil_div(load.tallest, blocks) + 1);
  };
  most = std::min(most, load.tallest);
  return std::ranges::min(std::views::iota(ceil_div(most, 2), most + 1) | std::views::reverse, {},
                          time);
}

}  // namespace

SequenceBlocking block_sequence(const SequenceShape& shape, const Machine& machine) {
  const Index rows = shape.rows();
  SequenceBlocking blocking{.wide_rows = rows};
  // Self-attention is always wide, so that padding a sequence leaves its bits alone.
  if (shape.q_len < shape.kv_len) {
    const Index last_panel = rows % machine.panel_width;
    if (4 * last_panel <= 3 * std::min<Index>(machine.panel_width, 16))
      blocking.wide_rows -= last_panel;
    if (rows <= most_thin_rows(shape, machine)) blocking.wide_rows = 0;
  }
  blocking.thin_rows = rows - blocking.wide_rows;
  // Spare lanes cost least where there are fewest keys. No row's sums change, as all start alike.
  if (shape.triangular && blocking.thin_rows == 0) {
    blocking.spare_lanes = round_up(rows, machine.panel_width) - rows;
  }
  blocking.value_group = value_group_for(blocking.thin_rows, shape, machine);
  blocking.fast_pays = blocking.wide_rows >= 48 && shape.kv_len >= 32;
  // Long blocks spread the cost of rescaling the sums; wide heads need short ones to stay in L2.
  // CPUs with 32 registers have a larger one.
  const Index in_l2 =
      (has_many_registers(machine) ? 131072 : 49152) / std::max<Index>(shape.dim + shape.v_dim, 1);
  blocking.key_block = std::clamp<Index>(round_down(in_l2, kDepthUnit), kShortestKeyBlock,
                                         shape.short_blocks ? 128 : 256);
  if (shape.f32_output) shorten_runs(shape, blocking);
  const Index all_keys =
      std::min(shape.keys.size(), kMaxElements / shape.kv_heads) * shape.kv_heads;
  if (blocking.wide_rows == 0) blocking.key_block = thin_key_block(shape, all_keys);

  // A split stays much larger than the partial result that it leaves behind, and than its set-up.
  const Index least_keys =
      std::max<Index>(256, 32768 / std::max<Index>(shape.dim + shape.v_dim, 32));
  blocking.split_keys =
      round_up(std::max({least_keys, 16 * rows, all_keys / kSplitTasks}), blocking.key_block);
  if (shape.keys.size() > blocking.split_keys) {
    blocking.first_split = shape.keys.begin / blocking.split_keys;
    blocking.splits = ceil_div(shape.keys.end, blocking.split_keys) - blocking.first_split;
  }
  return blocking;
}

double attention_work(const SequenceShape& shape) {
  const double elements = product_of(1, shape.dim + shape.v_dim);
  const double rows = product_of(1, shape.rows());
  const double keys = product_of(1, shape.keys.size());
  return product_of(1, shape.kv_heads) *
         (rows * keys * (2 * elements + kWorkPerExp) + kWorkPerLoad * elements * (rows + keys));
}

Index most_panels_per_task(const AttentionLoad& load, int workers, const Machine& machine) {
  // Many rows spread the cost of packing the keys, but queries and sums keep to half of L2 if they
  // can. Once they spill on Zen 5, other cores' use of the last level of cache can cost a quarter
  // of the time.
  const Index elements = std::max<Index>(load.dim + load.v_dim, 1);
  const Index least_rows = machine.wide_zen && elements >= 512 ? 256 : 512;
  const Index rows = std::clamp<Index>(machine.caches.l2 / 8 / elements, least_rows, 1024);
  const Index coarser = load.fast || (!load.uneven && elements >= 512) ? 2 : 1;
  const Index most = (load.fast ? 2 : 1) * rows / machine.panel_width;
  if (workers == 1) return most;
  const Index finer = load.uneven ? 2 : 1;
  const Index least =
      std::clamp<Index>(load.panels / workers, 1, ceil_div(64 / finer, machine.panel_width));
  const Index tasks = finer * kTasksPerWorker * workers / coarser;
  if (load.uneven) return std::clamp(load.panels / tasks, least, most);
  return evened_height(std::clamp(ceil_div(load.panels, tasks), least, most), load, workers);
}

// Reading one head's part of each token wastes most of what the hardware prefetches, so a task
// takes as many heads as leave a group of tokens, and the next, well inside L2.
Index heads_per_task(const ThinLoad& load, int workers, const Machine& machine) {
  if (load.head_bytes == 0) return 1;
  const Index in_l2 = machine.caches.l2 / 4 / load.value_group / load.head_bytes;
  // A worker needs a second task to even out the work, unless all get equal shares of the heads of
  // one run of keys, or of runs that are alike.
  const Index runs = load.tasks / load.kv_heads;
  const bool alike = load.keys >= 0.85 * product_of(load.tasks, load.longest_split);
  const Index rounds = alike && (runs == 1 ? load.tasks : runs) % workers == 0 ? 1 : 2;
  const Index spare = workers > 1 ? load.tasks / (rounds * workers) : load.kv_heads;
  // Many rows go over each group several times, and gain more from queries that stay in L1.
  const Index in_l1 = machine.wide_zen && load.rows > 8
                          ? machine.caches.l1 / 6 / std::max<Index>(load.rows * load.dim, 1)
                          : kMostHeads;
  const Index most = std::clamp<Index>(std::min({in_l1, in_l2, spare}), 1, kMostHeads);
  return even_size(load.kv_heads, ceil_div(load.kv_heads, most), 1);
}

}  // namespace attnkit
