#include "ops/tiled_gemm.h"

#include <algorithm>

#include "ops/convert.h"
#include "ops/right_panels.h"

namespace attnkit {
namespace {

struct TiledScratch {
  TiledScratch(Arena& arena, const GemmJob& job, const GemmPlan& plan, Index width)
      : right(arena, job.packed != nullptr ? 0 : std::min(job.depth(), plan.depth_block),
              plan.group_columns, width) {
    const Index depth = std::min(job.depth(), plan.depth_block);
    // Any slice of the rows must be readable up to a multiple of 32.
    left = take_matrix(arena, plan.rows + 32, round_up(depth, kDepthUnit), width);
    sums = take_matrix(arena, plan.rows, plan.columns, width);
    work = arena.take<float>(Format::work_size(depth, width));
    bias = arena.take<float>(GemmTask::bias_size(plan, width));
  }

  RightPanels::Storage right;
  Matrix left;
  Matrix sums;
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
        direct_(direct_columns()),
        slices_(ceil_div(task.rows.size(), plan.slice_rows)),
        panels_({job_.packed, task.right, task.columns, job_.depth(), plan.depth_block,
                 plan.group_columns, plan.prefetches, plan.prefetches_columns, slices_, packing()},
                arithmetic.right, width_, scratch.right) {}

  void run() {
    const ArithmeticScope scope(arithmetic_);
    const Range columns = task_.columns;
    const Range rest = {direct_.end, columns.end};
    const Index narrow = narrow_begin();
    for (Index block = 0; block < ceil_div(job_.depth(), plan_.depth_block); ++block) {
      const Range depth = piece(block, plan_.depth_block, job_.depth());
      const Matrix left = left_block(depth);
      for (Index column = columns.begin; column < columns.end;) {
        const Range group = panels_.move_to(block, column);
        for (Index slice = 0; slice < slices_; ++slice) {
          multiply(left, slice, depth, intersection(group, direct_));
          multiply(left, slice, depth, intersection(group, {rest.begin, narrow}));
          multiply(left, slice, depth, intersection(group, {narrow, rest.end}));
        }
        column = group.end;
      }
    }
    if (!rest.empty()) task_.write_out(sums_at(rest.begin), rest);
  }

 private:
  // A task may have far fewer rows than the product that the plan was made for.
  Packing packing() const {
    const bool few = task_.rows.size() < least_packing_rows(task_.kernels.tile_rows);
    return plan_.packing == Packing::in_first_tile && few ? Packing::never : plan_.packing;
  }

  // The whole panels, if tiles can write the last block's sums to the output themselves.
  Range direct_columns() const {
    const bool can = task_.out.dtype == DType::f32 && task_.out.strides[1] == 1 &&
                     job_.alpha == 1 && job_.beta == 0 && !(job_.bias && job_.bias_by_row);
    const Range columns = task_.columns;
    return {columns.begin, columns.begin + (can ? round_down(columns.size(), width_) : 0)};
  }

  // Where a last panel that is at most half full begins, or else the end.
  Index narrow_begin() const {
    const Index last = task_.columns.size() % width_;
    return task_.columns.end - (is_narrow(last, width_) ? last : 0);
  }

  // Where nothing has to read the sums by row, each panel's lie together.
  Index sums_gap() const { return direct_.empty() ? width_ : width_ * task_.rows.size(); }
  Matrix sums_at(Index column) const {
    const Index first = column - task_.columns.begin;
    if (direct_.empty()) return scratch_.sums.from(0, first);
    return {scratch_.sums.data + first * task_.rows.size(), width_};
  }

  Matrix left_block(Range depth) const {
    if (task_.kernels.takes_plain_rows(arithmetic_)) {
      return left_operand(task_.kernels, task_.left, task_.rows, depth, scratch_.left,
                          plan_.left_aliasing);
    }
    const PackSource source = pack_source(task_.left, task_.rows, depth);
    arithmetic_.left.pack(source.rows, source.depth, 1, {scratch_.left}, scratch_.work);
    return scratch_.left;
  }

  void multiply(const Matrix& left, Index slice, Range depth, Range columns) const {
    if (columns.empty()) return;
    const Range rows = piece(slice, plan_.slice_rows, task_.rows.size());
    Product product = {.left = {left.from(rows.begin, 0)},
                       .right = {},
                       .rows = rows.size(),
                       .depth = depth.size(),
                       .sums = sums_at(columns.begin).from(rows.begin, 0),
                       .carry = depth.begin > 0 ? kOnes.data() : nullptr,
                       .lead = plan_.panel_lead,
                       .panels = {.sums_gap = sums_gap()},
                       .narrow = is_narrow(columns.size(), width_)};
    panels_.provide(columns, slice, product);
    if (columns.end <= direct_.end && depth.end == job_.depth()) {
      const Matrix out = {static_cast<float*>(task_.out.data), task_.out.strides[0]};
      product.out = out.from(task_.rows.begin + rows.begin, columns.begin);
      if (task_.bias != nullptr) product.offsets = task_.bias + (columns.begin - direct_.begin);
    }
    arithmetic_.multiply(product);
  }

  const GemmTask& task_;
  const GemmJob& job_;
  const GemmPlan& plan_;
  const Arithmetic& arithmetic_;
  const TiledScratch& scratch_;
  Index width_;
  Range direct_;
  Index slices_;
  RightPanels panels_;
};

}  // namespace

void run_tiled_gemm(const BackendSetup& setup, const GemmJob& job, const GemmPlan& plan,
                    const Arithmetic& arithmetic) {
  const Index width = setup.kernels.panel_width;
  setup.executor.run(plan.schedule, bytes_for<TiledScratch>(job, plan, width), Subnormals::keep,
                     [&](Index number, Arena arena) {
                       const TiledScratch scratch(arena, job, plan, width);
                       const GemmTask task(setup.kernels, job, plan, number, scratch.bias);
                       TiledLoop(task, plan, arithmetic, scratch).run();
                     });
}

}  // namespace attnkit
