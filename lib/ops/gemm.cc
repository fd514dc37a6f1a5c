// One blocked loop serves gemm and Linear. A task owns a block of the output, sums it in f32
// scratch one block of depth at a time, and then writes it out once.
#include "ops/gemm.h"

#include <algorithm>

#include "core/layout.h"
#include "ops/blocking.h"
#include "ops/convert.h"
#include "ops/right_panels.h"

namespace attnkit {
namespace {

// out = alpha * left·rightᵀ + beta * out + bias
struct GemmJob {
  View left;                              // [batch..., m, k]
  View right{};                           // [batch..., n, k], unless it is packed
  const PackedWeights* packed = nullptr;  // shared by the whole batch
  MutableView out;
  float alpha = 1;
  float beta = 0;
  std::optional<View> bias{};
  bool bias_by_row = false;
};

struct GemmScratch {
  GemmScratch(Arena& arena, const GemmJob& job, const GemmPlan& plan, Index width)
      : right(arena,
              job.packed != nullptr || plan.thin ? 0 : std::min(job.left.shape[-1], kDepthBlock),
              width) {
    const Index depth = std::min(job.left.shape[-1], plan.thin ? kThinDepthBlock : kDepthBlock);
    left.stride = scratch_stride(round_up(depth, kDepthUnit), width);
    left.data = arena.take<float>(round_up(plan.rows, 32) * left.stride);
    sums.stride = scratch_stride(plan.columns, width);
    sums.data = arena.take<float>((plan.thin ? 2 : 1) * plan.rows * sums.stride);
    work = arena.take<float>(plan.thin ? 0 : Format::work_size(depth, width));
    bias = arena.take<float>(round_up(std::max(plan.rows, plan.columns), width));
    ones = arena.take<float>(std::max(width, kMostThinRows));
  }

  RightPanels::Storage right;
  Matrix left;
  Matrix sums;
  float* work;
  float* bias;
  float* ones;
};

class GemmTask {
 public:
  GemmTask(const KernelSet& kernels, const GemmJob& job, const GemmPlan& plan, Index task,
           Arena& arena)
      : kernels_(kernels),
        job_(job),
        scratch_(arena, job, plan, kernels.panel_width),
        matrix_(task / (plan.row_blocks * plan.column_blocks)),
        rows_(piece(task / plan.column_blocks % plan.row_blocks, plan.rows, job.out.shape[-2])),
        columns_(piece(task % plan.column_blocks, plan.columns, job.out.shape[-1])),
        depth_(job.left.shape[-1]),
        from_memory_(plan.from_memory),
        left_(matrix_at(job.left, matrix_)),
        right_(job.packed == nullptr ? matrix_at(job.right, matrix_) : View()) {
    std::fill_n(scratch_.ones, std::max(kernels.panel_width, kMostThinRows), 1.0F);
  }

  void dot_thin() const {
    for (Index block = 0; block < ceil_div(depth_, kThinDepthBlock); ++block) {
      const Range depth = piece(block, kThinDepthBlock, depth_);
      kernels_.widen(rows_of(left_, rows_, depth), scratch_.left);
      kernels_.dot_rows({scratch_.left, rows_.size(), rows_of(right_, columns_, depth),
                         scratch_.sums, carry(block)});
    }
  }

  // Each block of depth has sums of its own, or the run of additions would be too long.
  void mix_thin() const {
    for (Index block = 0; block < ceil_div(depth_, kThinDepthBlock); ++block) {
      const Range depth = piece(block, kThinDepthBlock, depth_);
      const Matrix sums = block == 0 ? scratch_.sums : scratch_.sums.from(rows_.size(), 0);
      const Rows right = pack_source(right_, columns_, depth).rows;
      const Index size = from_memory_ ? kThinStreams : depth.size();
      load_block(kernels_, left_, rows_, depth, scratch_.left);
      for (Index run = 0; run < ceil_div(depth.size(), size); ++run) {
        const Range steps = piece(run, size, depth.size());
        kernels_.mix_rows({scratch_.left.from(0, steps.begin), rows_.size(), right.slice(steps),
                           sums, carry(run)});
      }
      if (block == 0) continue;
      kernels_.add_scaled(1, scratch_.sums, 1, sums.rows(rows_.size(), columns_.size()));
    }
  }

  void sum_thin() const { column_major(right_) ? mix_thin() : dot_thin(); }

  void sum_tiled(const Arithmetic& arithmetic) const {
    const ArithmeticScope scope(arithmetic);
    const bool one_packed_row =
        rows_.size() == 1 && job_.packed != nullptr && arithmetic.multiply_row != nullptr;
    const Index width = kernels_.panel_width;
    const bool prefetch =
        from_memory_ && (rows_.size() < kRowsThatHideMemory || column_major(right_));
    const RightPanels::Source source = {job_.packed, right_, columns_, depth_, prefetch};
    RightPanels panels(source, arithmetic.right, width, scratch_.right);
    for (Index block = 0; block < ceil_div(depth_, kDepthBlock); ++block) {
      const Range depth = piece(block, kDepthBlock, depth_);
      const Matrix left = left_operand(arithmetic.left, depth);
      Product product = {.left = {left},
                         .right = {},
                         .rows = rows_.size(),
                         .depth = depth.size(),
                         .sums = {},
                         .carry = carry(block)};
      for (Index column = columns_.begin; column < columns_.end;) {
        panels.provide(block, column, product);
        product.sums = scratch_.sums.from(0, column - columns_.begin);
        if (one_packed_row && column + kRowPanels * width <= columns_.end) {
          arithmetic.multiply_row(product, arithmetic.right.words(depth.size()) * width);
          column += kRowPanels * width;
        } else {
          arithmetic.multiply(product);
          column += width;
        }
      }
    }
  }

  void write_out() const {
    const MutableView out = matrix_at(job_.out, matrix_);
    if (job_.alpha != 1 || job_.beta != 0) {
      kernels_.add_scaled(job_.alpha, scratch_.sums, job_.beta,
                          rows_of(View(out), rows_, columns_));
    }
    Affine affine;
    if (job_.bias) {
      kernels_.widen(rows_of(with_axis(*job_.bias, 0), {0, 1}, job_.bias_by_row ? rows_ : columns_),
                     {scratch_.bias, 0});
      (job_.bias_by_row ? affine.row_offsets : affine.column_offsets) = scratch_.bias;
    }
    kernels_.store(scratch_.sums, affine, rows_of(out, rows_, columns_));
  }

 private:
  const float* carry(Index block) const { return block > 0 ? scratch_.ones : nullptr; }

  Matrix left_operand(const Format& format, Range depth) const {
    const PackSource source = pack_source(left_, rows_, depth);
    if (format.pack == kernels_.f32.left.pack && source.depth == Depth::along_rows) {
      if (const auto in_place = as_left_operand(source.rows)) return *in_place;
    }
    format.pack(source.rows, source.depth, 1, {scratch_.left}, scratch_.work);
    return scratch_.left;
  }

  const KernelSet& kernels_;
  const GemmJob& job_;
  GemmScratch scratch_;
  Index matrix_;
  Range rows_;
  Range columns_;
  Index depth_;
  bool from_memory_;
  View left_;
  View right_;
};

const Arithmetic& arithmetic_for(const KernelSet& kernels, const GemmJob& job) {
  if (job.packed != nullptr) return job.packed->arithmetic_for(job.left.dtype);
  const bool both_bf16 = job.left.dtype == DType::bf16 && job.right.dtype == DType::bf16;
  return both_bf16 && kernels.bf16.multiply != nullptr ? kernels.bf16 : kernels.f32;
}

Index thin_rows(const GemmJob& job) {
  if (job.packed != nullptr) return 0;
  if (column_major(job.right)) return kThinRowsAcross;
  return job.right.strides[-1] == 1 ? kThinRowsAlong : 0;
}

void run_job(const BackendSetup& setup, const GemmJob& job) {
  const GemmShape shape = {leading_count(job.out.shape, job.out.rank() - 2),
                           job.out.shape[-2],
                           job.out.shape[-1],
                           job.left.shape[-1],
                           job.packed != nullptr,
                           thin_rows(job)};
  const GemmPlan plan = plan_gemm(shape, machine_of(setup));
  const KernelSet& kernels = setup.kernels;
  setup.executor.run(plan.schedule, bytes_for<GemmScratch>(job, plan, kernels.panel_width),
                     Subnormals::keep, [&](Index index, Arena arena) {
                       const GemmTask task(kernels, job, plan, index, arena);
                       if (plan.thin) {
                         task.sum_thin();
                       } else {
                         task.sum_tiled(arithmetic_for(kernels, job));
                       }
                       task.write_out();
                     });
}

// A batch that shares its right operand is one tall matrix, if its strides allow.
bool join_batch(GemmJob& job) {
  const View left = with_joined_rows(job.left);
  const MutableView out = with_joined_rows(job.out);
  if (left.rank() != 2 || out.rank() != 2) return false;
  job.left = left;
  job.out = out;
  return true;
}

}  // namespace

void run_gemm(const BackendSetup& setup, const GemmProblem& problem) {
  GemmJob job = {.left = problem.a,
                 .right = problem.b.transposed(),
                 .out = problem.out,
                 .alpha = problem.alpha,
                 .beta = problem.beta,
                 .bias = problem.bias};
  const Dims& strides = job.right.strides;
  const bool shared =
      std::all_of(strides.begin(), strides.end() - 2, [](Index s) { return s == 0; });
  if (shared && join_batch(job)) job.right = matrix_at(job.right, 0);

  // The transposed product serves few columns, and an output that is stored by columns.
  const Index m = job.out.shape[-2];
  const Index n = job.out.shape[-1];
  if (std::min(m, n) <= kThinRowsAlong ? n < m : column_major(job.out)) {
    std::swap(job.left, job.right);
    job.out = job.out.transposed();
    job.bias_by_row = true;
  }
  run_job(setup, job);
}

TiledLinear::TiledLinear(const BackendSetup& setup, const LinearWeights& weights)
    : setup_(setup), weights_(setup, weights.weight) {
  if (!weights.bias) return;
  bias_ = Buffer(4 * weights.bias->shape[0]);
  convert(setup.kernels, *weights.bias, {bias_.data(), DType::f32, weights.bias->shape});
}

void TiledLinear::run(const View& x, const MutableView& out) const {
  GemmJob job = {
      .left = x, .packed = &weights_, .out = out, .alpha = x.shape[-1] > 0 ? 1.0F : 0.0F};
  if (bias_.size() > 0) job.bias = View(bias_.data(), DType::f32, {out.shape[-1]});
  join_batch(job);
  run_job(setup_, job);
}

}  // namespace attnkit
