#include "ops/tiled_gemm.h"

#include <algorithm>

#include "ops/convert.h"
#include "ops/right_panels.h"

namespace attnkit {
namespace {

// A scan of one block finishes each slice before the next.
bool slices_share_sums(const GemmJob& job, const GemmPlan& plan) {
  return plan.scans && job.depth() <= plan.depth_block;
}

Index summed_rows(const GemmJob& job, const GemmPlan& plan) {
  return slices_share_sums(job, plan) ? plan.slice_rows : plan.rows;
}

struct TiledScratch {
  TiledScratch(Arena& arena, const GemmJob& job, const GemmPlan& plan, Index width)
      : right(arena, job.packed != nullptr ? 0 : std::min(job.depth(), plan.depth_block),
              std::max(plan.group_columns, plan.unsliced_group_columns), width) {
    const Index depth = std::min(job.depth(), plan.depth_block);
    // Any slice of the rows must be readable up to a multiple of 32.
    left = take_matrix(arena, plan.rows + 32, round_up(depth, kDepthUnit), width);
    sums = take_matrix(arena, summed_rows(job, plan), plan.columns, width);
    upcoming_left = arena.take<const std::byte*>(plan.prefetches_left ? plan.slice_rows : 0);
    work = arena.take<float>(Format::work_size(depth, width));
    bias = arena.take<float>(GemmTask::bias_size(plan, width));
  }

  RightPanels::Storage right;
  Matrix left;
  Matrix sums;
  const std::byte** upcoming_left;
  float* work;
  float* bias;
};

class TiledLoop {
 public:
  TiledLoop(const GemmTask& task, const GemmPlan& plan, const Arithmetic& arithmetic,
            const TiledScratch& scratch)
      : task_(task),
        job_(task.job),
        plan_(plan),
        arithmetic_(arithmetic),
        scratch_(scratch),
        width_(task.kernels.panel_width),
        left_by_columns_(plan.reads_left_columns && arithmetic.has_column_tiles),
        direct_(direct_columns()),
        slices_(ceil_div(task.rows.size(), plan.slice_rows)),
        panels_({job_.packed, task.right, task.columns, job_.depth(), plan.depth_block,
                 group_columns(), plan.prefetches, plan.prefetches_columns, slices_, packing()},
                arithmetic.right, width_, scratch.right) {}

  void run() {
    const ArithmeticScope scope(arithmetic_);
    for (Index block = 0; block < ceil_div(job_.depth(), plan_.depth_block); ++block) {
      run_block(block);
    }
    if (job_.depth() > 0) return;
    for (Index slice = 0; slice < slices_; ++slice) write_out(slice);
  }

 private:
  void run_block(Index block) {
    const Range columns = task_.columns;
    const Index part_panel = columns.begin + round_down(columns.size(), width_);
    const Range depth = piece(block, plan_.depth_block, job_.depth());
    const bool loads_slices = plan_.prefetches_left;
    const Matrix all_left = loads_slices ? Matrix{} : left_block(task_.rows, depth);
    for (Index column = columns.begin; column < columns.end;) {
      const Range group = panels_.move_to(block, column);
      for (Index slice = 0; slice < slices_; ++slice) {
        const Matrix left = loads_slices ? left_block(rows_in(slice), depth)
                                         : left_from(all_left, slice * plan_.slice_rows);
        multiply(left, slice, depth, intersection(group, {columns.begin, part_panel}));
        multiply(left, slice, depth, intersection(group, {part_panel, columns.end}));
        if (depth.end == job_.depth() && group.end == columns.end) write_out(slice);
      }
      column = group.end;
    }
  }

  // What the tiles have left in the sums.
  void write_out(Index slice) const {
    const Range rest = {direct_.end, task_.columns.end};
    if (!rest.empty()) task_.write_out(sums_at(slice, rest.begin), rows_in(slice), rest);
  }

  // A task may have far fewer rows than the product that the plan was made for.
  Packing packing() const {
    const bool few = task_.rows.size() < least_packing_rows(task_.kernels.tile_rows);
    return plan_.packing == Packing::in_first_tile && few ? Packing::never : plan_.packing;
  }

  Index group_columns() const {
    if (packing() == Packing::never) return task_.columns.size();
    return slices_ > 1 ? plan_.group_columns : plan_.unsliced_group_columns;
  }

  // Those whose sums the last block's tiles write to the output themselves.
  Range direct_columns() const {
    const Range columns = task_.columns;
    const MutableRows out = rows_of(task_.out, task_.rows, columns);
    const bool in_bf16 = out.type == DType::bf16 && arithmetic_.writes_bf16 && job_.beta == 0;
    const bool can = (out.type == DType::f32 || in_bf16) && starts_on_words(out) &&
                     job_.depth() > 0 && !(job_.bias && job_.bias_by_row);
    const Index unit = task_.kernels.writes_part_panels ? 1 : width_;
    return {columns.begin, columns.begin + (can ? round_down(columns.size(), unit) : 0)};
  }

  Range rows_in(Index slice) const {
    const Index first = task_.rows.begin + slice * plan_.slice_rows;
    return intersection({first, first + plan_.slice_rows}, task_.rows);
  }

  // Where nothing has to read the sums by row, each panel's lie together.
  Index sums_gap() const { return direct_.empty() ? width_ : width_ * summed_rows(job_, plan_); }
  Matrix sums_at(Index slice, Index column) const {
    const Index row = slices_share_sums(job_, plan_) ? 0 : slice * plan_.slice_rows;
    const Index first = column - task_.columns.begin;
    if (direct_.empty()) return scratch_.sums.from(row, first);
    return {scratch_.sums.data + first * summed_rows(job_, plan_) + row * width_, width_};
  }

  Matrix left_from(const Matrix& left, Index row) const {
    return left_by_columns_ ? left.from(0, row) : left.from(row, 0);
  }

  Matrix left_block(Range rows, Range depth) const {
    const PackSource block = pack_source(task_.left, rows, depth);
    if (left_by_columns_) return as_matrix(block.rows);
    return left_operand(arithmetic_.left, block, scratch_.left, scratch_.work, plan_.left_aliasing);
  }

  Upcoming left_after(Index slice, Range depth) const {
    const Index next = (slice + 1) % slices_;
    if (next == 0) depth = {depth.end, std::min(depth.end + depth.size(), job_.depth())};
    if (depth.empty()) return {};
    return rows_of(task_.left, rows_in(next), depth).upcoming(scratch_.upcoming_left);
  }

  Output output_at(Range rows, Range columns) const {
    const MutableRows out = rows_of(task_.out, rows, columns);
    return {
        .rows = {reinterpret_cast<float*>(out.first), out.stride / 4},
        .columns = columns.size(),
        .alpha = job_.alpha,
        .beta = job_.beta,
        .offsets = task_.bias != nullptr ? task_.bias + (columns.begin - direct_.begin) : nullptr,
        .lead = plan_.scans ? 4 * width_ : 0,
        .in_bf16 = out.type == DType::bf16};
  }

  void multiply(const Matrix& left, Index slice, Range depth, Range columns) const {
    if (columns.empty()) return;
    const Range rows = rows_in(slice);
    Product product = {.left = {left},
                       .right = {},
                       .rows = rows.size(),
                       .depth = depth.size(),
                       .sums = sums_at(slice, columns.begin),
                       .carry = depth.begin > 0 ? kOnes.data() : nullptr,
                       .lead = plan_.panel_lead,
                       .panels = {.sums_gap = sums_gap()},
                       .narrow = is_narrow(columns.size(), width_),
                       .left_by_columns = left_by_columns_};
    panels_.provide(columns, slice, product);
    if (plan_.prefetches_left && columns.begin == task_.columns.begin) {
      product.upcoming = left_after(slice, depth);
    }
    if (columns.end <= direct_.end && depth.end == job_.depth())
      product.out = output_at(rows, columns);
    arithmetic_.multiply(product);
  }

  const GemmTask& task_;
  const GemmJob& job_;
  const GemmPlan& plan_;
  const Arithmetic& arithmetic_;
  const TiledScratch& scratch_;
  Index width_;
  bool left_by_columns_;
  Range direct_;
  Index slices_;
  RightPanels panels_;
};

}  // namespace

void run_tiled_gemm(const BackendSetup& setup, const GemmJob& job, const GemmPlan& plan,
                    const Arithmetic& arithmetic) {
  run_gemm_tasks<TiledScratch>(setup, job, plan,
                               [&](const GemmTask& task, const TiledScratch& scratch) {
                                 TiledLoop(task, plan, arithmetic, scratch).run();
                               });
}

}  // namespace attnkit
