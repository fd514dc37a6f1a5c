// How a product is cut into tasks, groups and slices. None of this changes a sum.
#include <algorithm>
#include <limits>
#include <numeric>

#include "ops/blocking/gemm.h"

namespace attnkit {
namespace {

// A task's columns. With few rows there are more, for longer streams from memory.
constexpr Index kMostColumns = 1024;
constexpr Index kThinSums = 16384;
constexpr Index kMostUnpackedRows = 1152;
// Fetching or packing one operand of a task costs as much as this many more vectors of the other.
constexpr Index kOperandCost = 8;
// A few microseconds, beside which taking a task and setting it up cost little.
constexpr double kLeastTaskWork = 500e3;

double work_of(const GemmShape& shape, const Machine& machine) {
  // Fewer columns than a vector has lanes take as long as that many.
  const Index lanes = std::max(shape.n, std::min(shape.m, machine.panel_width / 2));
  return product_of(shape.batch, lanes) *
         (product_of(2 * shape.m, shape.k) + kWorkPerLoad * product_of(1, shape.k + shape.m));
}

// Of a left block that stays in L2 while the right operand streams past.
Index rows_in_l2(const Machine& machine) {
  return std::clamp<Index>(machine.caches.l2 / (4 * kDepthBlock * 4) + 16, 96, 512);
}

// Zen 5's first tile packs nearly for free, so there it is the left block that is worth reusing.
bool has_broad_tasks(const GemmShape& shape, const GemmPlan& plan, const Machine& machine) {
  const bool cheap = shape.right == RightLayout::packed || plan.packing == Packing::in_first_tile;
  return machine.wide_zen && cheap && shape.m >= 128 && shape.n > kMostColumns;
}

// Packing the right operand is paid once for each block of rows, so those are taller when it is not
// packed yet, and it is a slice of them that stays in L2.
Index most_rows(const GemmShape& shape, const GemmPlan& plan, const Machine& machine) {
  const bool whole = shape.right == RightLayout::packed || has_broad_tasks(shape, plan, machine);
  return whole ? rows_in_l2(machine) : kMostUnpackedRows;
}

Index depth_of_block(const GemmShape& shape) { return std::clamp<Index>(shape.k, 16, kDepthBlock); }

bool mixes(const GemmShape& shape, const GemmPlan& plan) {
  return plan.thin && shape.right == RightLayout::across;
}

Index most_columns(const GemmShape& shape, const GemmPlan& plan, const Machine& machine) {
  // A scan's right block takes a quarter of L2.
  if (plan.scans) return std::max<Index>(machine.caches.l2 / 16 / depth_of_block(shape), 128);
  if (has_broad_tasks(shape, plan, machine)) return 2 * kMostColumns;
  // A wider task reads longer streams, so those sums get half of L2.
  const bool streams = mixes(shape, plan) && plan.from_memory;
  const Index sums = std::max(kThinSums, streams ? machine.caches.l2 / 8 : 0);
  return std::max(sums / shape.m, plan.thin ? 0 : kMostColumns);
}

// Threads that share the depth rather than the columns read whole rows, as longer streams. Short
// pieces of rows can take twice as long, so those are worth a less even share.
bool should_share_depth(const GemmShape& shape, const GemmPlan& plan, const Machine& machine,
                        int workers) {
  if (!mixes(shape, plan) || shape.batch > 1 || workers == 1) return false;
  const bool short_pieces = shape.n < workers * kMostColumns / 2;
  // From the last level of cache too, if there are few sums to add up afterwards.
  const bool few_sums =
      shape.k >= 4 * shape.n || (!machine.wide_zen && short_pieces && shape.m <= 2);
  if (!plan.from_memory && !(is_past_l2(shape) && few_sums)) return false;
  if (plan.prefetches_columns && !short_pieces) return false;
  const Index blocks = ceil_div(shape.k, plan.depth_block);
  const Index idle = round_up(blocks, workers) - blocks;
  if (short_pieces) return 3 * idle <= blocks;
  return idle == 0 || blocks >= 8 * Index{workers};
}

// Thin products need only whole vectors and cache lines.
Index column_unit(const GemmPlan& plan, const Machine& machine) {
  return plan.thin ? std::max<Index>(machine.panel_width / 2, 16) : machine.panel_width;
}

// Each block of a thin product's rows would read the right operand anew, so that is a last resort.
Index most_row_blocks(const GemmShape& shape, const GemmPlan& plan, const Machine& machine,
                      int workers) {
  if (!plan.thin) return ceil_div(shape.m, machine.tile_rows);
  const bool idle = shape.batch * ceil_div(shape.n, column_unit(plan, machine)) < workers;
  return idle && !plan.shares_depth ? ceil_div(shape.m, kThinRowsOnePass) : 1;
}

// Each group of columns reads a sliced left block anew, from beyond L2. Zen 5 does best if there
// are fewer groups, and the slices leave room for one.
void group_and_slice(GemmPlan& plan, const Machine& machine) {
  const Index l2_rows = rows_in_l2(machine);
  const bool few_groups = machine.wide_zen && plan.from_memory && plan.rows > l2_rows;
  plan.group_columns = round_up(few_groups         ? 256
                                : plan.from_memory ? 128
                                                   : 64,
                                machine.panel_width);
  const Index slices = ceil_div(plan.rows, few_groups ? l2_rows / 2 : l2_rows);
  plan.slice_rows = slices == 1 ? plan.rows : even_size(plan.rows, slices, machine.tile_rows);
}

Index unsliced_group_columns(const GemmShape& shape, const GemmPlan& plan, const Machine& machine) {
  if (shape.right == RightLayout::packed) return plan.columns;
  // Across rows, one panel would use only a line of each page that it touches.
  if (shape.right == RightLayout::across) return plan.group_columns;
  // As many as stay in L1 once they are transposed, to spread the cost of a group.
  const Index in_l1 = 4096 / std::clamp<Index>(shape.k, 32, kDepthBlock);
  return std::max(round_down(in_l1, machine.panel_width), machine.panel_width);
}

// Small matrices share a task, and so its set-up.
void join_matrices(GemmPlan& plan, const GemmShape& shape, double work) {
  if (shape.batch <= 1 || plan.schedule.tasks != shape.batch) return;
  const double enough = kLeastTaskWork * product_of(1, shape.batch) / work;
  const Index spare = shape.batch / (kTasksPerWorker * plan.schedule.workers);
  plan.matrices = std::max<Index>(std::min(static_cast<Index>(enough), spare), 1);
  plan.schedule.tasks = ceil_div(shape.batch, plan.matrices);
}

// More rows of output would be more streams than the hardware follows. AMX takes rows by the 32.
void slice_scan(GemmPlan& plan, const GemmShape& shape) {
  plan.group_columns = plan.columns;
  plan.slice_rows = std::min<Index>(plan.rows, shape.in_bf16 ? 96 : plan.prefetches_left ? 48 : 24);
}

}  // namespace

GemmPlan cut_into_tasks(GemmPlan plan, const GemmShape& shape, const Machine& machine) {
  const double work = work_of(shape, machine);
  const int workers = workers_for(work, machine.threads);
  const Index least_row_blocks = ceil_div(shape.m, most_rows(shape, plan, machine));
  const Index least_column_blocks = ceil_div(shape.n, most_columns(shape, plan, machine));
  plan.shares_depth = should_share_depth(shape, plan, machine, workers);
  const Index round = plan.shares_depth ? 1 : workers;
  const Index unit = column_unit(plan, machine);

  // Cores that share an output row pull lines from each other, which a shallow product feels.
  const Index row_cost = kOperandCost * kDepthBlock / depth_of_block(shape);

  // For each way to cut the rows, cut the columns to fill a whole number of rounds; keep the best.
  GemmPlan best;
  double best_time = std::numeric_limits<double>::infinity();
  const Index ways = std::min<Index>(workers, most_row_blocks(shape, plan, machine, workers));
  for (Index way = 0; way < ways; ++way) {
    plan.rows = ceil_div(shape.m, least_row_blocks + way);
    plan.row_blocks = ceil_div(shape.m, plan.rows);
    const Index strips = shape.batch * plan.row_blocks;
    const Index within_rounds = round_up(strips * least_column_blocks, round) / strips;
    const Index exact_rounds = round_up(least_column_blocks, round / std::gcd(strips, round));
    for (const Index column_blocks : {within_rounds, exact_rounds}) {
      plan.columns = even_size(shape.n, column_blocks, unit);
      plan.column_blocks = ceil_div(shape.n, plan.columns);
      plan.schedule = {strips * plan.column_blocks, workers};
      const double time = product_of(ceil_div(plan.schedule.tasks, workers),
                                     plan.rows + kOperandCost, plan.columns + row_cost);
      if (time < best_time) {
        best = plan;
        best_time = time;
      }
    }
  }
  if (best.scans) {
    slice_scan(best, shape);
  } else {
    group_and_slice(best, machine);
  }
  best.unsliced_group_columns = unsliced_group_columns(shape, best, machine);
  join_matrices(best, shape, work);
  return best;
}

GemmPlan plan_sum_of_spans(Index spans, Index m, Index n, const Machine& machine) {
  const int workers = workers_for(kWorkPerLoad * product_of(spans, m, n), machine.threads);
  const Index rows = ceil_div(m, workers);
  const Index tasks = ceil_div(m, rows);
  return {.schedule = {tasks, workers},
          .rows = rows,
          .columns = n,
          .row_blocks = tasks,
          .column_blocks = 1};
}

}  // namespace attnkit
