// Each chunk of a row is weighed against its own maximum, and then scaled to the whole
// row's on its way out. Every layout and schedule does that same arithmetic.
#include "ops/softmax.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "core/layout.h"
#include "ops/blocking/softmax.h"
#include "ops/convert.h"

namespace attnkit {
namespace {

// For a chunk whose maximum lies `drop` below the row's. A sum of 0 is a row of only -inf.
float result_for(double drop, double sum, bool log) {
  if (sum == 0) return 0;
  if (log) return static_cast<float>(drop - std::log(sum));
  return static_cast<float>((drop == 0 ? 1 : std::exp(drop)) / sum);
}

bool is_plain(const View& view) { return view.dtype == DType::f32 && view.strides[-1] == 1; }

// A group of rows between the two passes.
struct Weighed {
  Weighed(Arena& arena, Index rows, Index length, Index width)
      : chunks(ceil_div(length, kSoftmaxChunk)), values(take_matrix(arena, rows, length, width)) {
    for (Matrix* each : {&max, &sum, &result}) {
      each->stride = round_up(rows, width);
      each->data = arena.take<float>(chunks * each->stride);
    }
  }

  Index chunks;
  Matrix values;  // [row][column]
  Matrix max;     // [chunk][row], like the next two
  Matrix sum;
  Matrix result;  // what turns a chunk's values into output: a factor, or for logs an offset
};

// Some rows of one matrix of the batch.
class RowGroup {
 public:
  RowGroup(const KernelSet& kernels, const SoftmaxProblem& matrices, Range rows,
           const Weighed& weighed, const SoftmaxPlan& plan)
      : kernels_(kernels),
        x_(matrices.x),
        out_(matrices.out),
        log_(matrices.log),
        plan_(plan),
        rows_(rows),
        weighed_(weighed) {}

  void weigh(Index chunk) const {
    const Range columns = piece(chunk, kSoftmaxChunk, x_.shape[1]);
    ScoreRows job = {.x = rows_of(x_, rows_, columns),
                     .out = values_of(columns),
                     .running = {weighed_.max[chunk], weighed_.sum[chunk], weighed_.result[chunk]},
                     .keep_logs = log_,
                     .prefetches = plan_.prefetches};
    if (!is_plain(x_)) {
      load_block(kernels_, x_, rows_, columns, job.out);
      job.x = job.out.rows(rows_.size(), columns.size());
      job.prefetches = false;
    }
    std::fill_n(job.running.max, rows_.size(), kLowest);
    std::fill_n(job.running.sum, rows_.size(), 0.0F);
    kernels_.weigh_rows(job);
  }

  void combine_chunks() const {
    if (weighed_.chunks == 1) return finish_only_chunk();
    for (Index row = 0; row < rows_.size(); ++row) {
      float max = kLowest;
      for (Index i = 0; i < weighed_.chunks; ++i) max = std::max(max, weighed_.max[i][row]);
      double sum = 0;
      for (Index i = 0; i < weighed_.chunks; ++i) {
        sum += weighed_.sum[i][row] * std::exp(double{weighed_.max[i][row]} - max);
      }
      for (Index i = 0; i < weighed_.chunks; ++i) {
        weighed_.result[i][row] = result_for(double{weighed_.max[i][row]} - max, sum, log_);
      }
    }
  }

  // `turned` is scratch for an output that is stored by columns; without it, that is scattered.
  void write(Index chunk, const Matrix& turned = {}) const {
    const Range columns = piece(chunk, kSoftmaxChunk, x_.shape[1]);
    const Matrix values = values_of(columns);
    Affine affine;
    (log_ ? affine.row_offsets : affine.row_factors) = weighed_.result[chunk];
    if (turned.data == nullptr) {
      affine.bypass_cache = plan_.bypass_cache;
      return kernels_.store(values, affine, rows_of(out_, rows_, columns));
    }
    kernels_.store(values, affine, values.mutable_rows(rows_.size(), columns.size()));
    kernels_.transpose(values.rows(rows_.size(), columns.size()), rows_.size(), turned);
    kernels_.store(turned, {}, rows_of(out_.transposed(), columns, rows_));
  }

 private:
  void finish_only_chunk() const {
    if (log_) return kernels_.log_offsets(weighed_.sum[0], rows_.size(), weighed_.result[0]);
    for (Index row = 0; row < rows_.size(); ++row) {
      weighed_.result[0][row] = result_for(0, weighed_.sum[0][row], false);
    }
  }

  // Where a chunk waits between the passes. In the output, a long row takes less of the cache.
  Matrix values_of(Range columns) const {
    const bool whole = columns.size() == kSoftmaxChunk;  // others are written past their end
    const bool in_output = whole && is_plain(x_) && is_plain(out_) && !plan_.bypass_cache;
    if (!in_output) return weighed_.values.from(0, columns.begin);
    return Matrix{static_cast<float*>(out_.data), out_.strides[0]}.from(rows_.begin, columns.begin);
  }

  const KernelSet& kernels_;
  const View& x_;
  const MutableView& out_;
  bool log_;
  const SoftmaxPlan& plan_;
  Range rows_;
  const Weighed& weighed_;
};

// As a batch of matrices whose rows lie as close together as the strides allow.
SoftmaxProblem as_matrices(const SoftmaxProblem& problem) {
  const SoftmaxProblem joined = {with_joined_rows(problem.x), with_joined_rows(problem.out),
                                 problem.log};
  if (joined.x.rank() == 2 && joined.out.rank() == 2) return joined;
  const auto distance = [&](int axis) {
    return problem.x.shape[axis] > 1 ? std::abs(problem.x.strides[axis]) : kMaxElements + 1;
  };
  int closest = 0;
  for (int axis = 1; axis < problem.x.rank() - 1; ++axis) {
    if (distance(axis) < distance(closest)) closest = axis;
  }
  return {problem.x.transposed(closest, -2), problem.out.transposed(closest, -2), problem.log};
}

SoftmaxProblem matrices_at(const SoftmaxProblem& problem, Index index) {
  return {matrix_at(problem.x, index), matrix_at(problem.out, index), problem.log};
}

bool rows_start_on_lines(const MutableView& out) {
  const auto in_lines = [&](Index stride) { return stride * size_of(out.dtype) % kCacheLine == 0; };
  return reinterpret_cast<std::uintptr_t>(out.data) % kCacheLine == 0 &&
         std::all_of(out.strides.begin(), out.strides.end() - 1, in_lines);
}

struct TaskScratch {
  TaskScratch(Arena& arena, const SoftmaxProblem& problem, Index group, Index width)
      : weighed(arena, group, problem.x.shape[-1], width) {
    if (!column_major(problem.out) || group < kLeastLaneRows) return;
    turned.stride = round_up(group, width);
    turned.data = arena.take<float>(std::min(problem.x.shape[-1], kSoftmaxChunk) * turned.stride);
  }

  Weighed weighed;
  Matrix turned;
};

void run_whole_rows(const BackendSetup& setup, const SoftmaxProblem& problem,
                    const SoftmaxPlan& plan) {
  const Index width = setup.kernels.panel_width;
  const Index blocks = ceil_div(problem.x.shape[-2], plan.rows);
  const auto run_task = [&](Index task, Arena arena) {
    const TaskScratch scratch(arena, problem, plan.group, width);
    const SoftmaxProblem matrices = matrices_at(problem, task / blocks);
    const Range rows = piece(task % blocks, plan.rows, problem.x.shape[-2]);
    for (Index first = rows.begin; first < rows.end; first += plan.group) {
      const RowGroup group(setup.kernels, matrices, intersection({first, first + plan.group}, rows),
                           scratch.weighed, plan);
      for (Index chunk = 0; chunk < scratch.weighed.chunks; ++chunk) group.weigh(chunk);
      group.combine_chunks();
      for (Index chunk = 0; chunk < scratch.weighed.chunks; ++chunk) {
        group.write(chunk, scratch.turned);
      }
    }
  };
  setup.executor.run(plan.schedule, bytes_for<TaskScratch>(problem, plan.group, width),
                     Subnormals::flush, run_task);
}

// The commonest kind of call, whose passes can overlap.
void run_pipelined(const BackendSetup& setup, const SoftmaxProblem& problem,
                   const SoftmaxPlan& plan) {
  const Range columns = {0, problem.x.shape[-1]};
  const Index stride = scratch_stride(columns.size(), setup.kernels.panel_width);
  const Index blocks = ceil_div(problem.x.shape[-2], plan.rows);
  const auto run_task = [&](Index task, Arena arena) {
    const SoftmaxProblem matrices = matrices_at(problem, task / blocks);
    const Range rows = piece(task % blocks, plan.rows, problem.x.shape[-2]);
    setup.kernels.softmax_rows(
        rows_of(matrices.x, rows, columns), rows_of(matrices.out, rows, columns),
        {arena.take<float>(kSoftmaxWorkRows * stride), stride}, plan.bypass_cache);
  };
  setup.executor.run(plan.schedule, 4 * kSoftmaxWorkRows * stride, Subnormals::flush, run_task);
}

// Each lane takes a row of its own.
void run_across_lanes(const BackendSetup& setup, const SoftmaxProblem& problem,
                      const SoftmaxPlan& plan) {
  const KernelSet& kernels = setup.kernels;
  const Range places = {0, problem.x.shape[-1]};
  const Index stride = column_stride(plan.group);
  const Index blocks = ceil_div(problem.x.shape[-2], plan.rows);
  const auto run_task = [&](Index task, Arena arena) {
    const Matrix values = {arena.take<float>((places.size() + 1) * stride), stride};
    float* const sums = problem.log ? values[places.size()] : nullptr;
    const SoftmaxProblem matrices = matrices_at(problem, task / blocks);
    const Range rows = piece(task % blocks, plan.rows, problem.x.shape[-2]);
    for (Index first = rows.begin; first < rows.end; first += plan.group) {
      const Range group = intersection({first, first + plan.group}, rows);
      load_block(kernels, matrices.x.transposed(), places, group, values);
      kernels.softmax_columns({values, places.size(), group.size(), sums});
      if (problem.log) kernels.log_offsets(sums, group.size(), sums);
      kernels.store(values, {.column_offsets = sums},
                    rows_of(matrices.out.transposed(), places, group));
    }
  };
  setup.executor.run(plan.schedule, 4 * (places.size() + 1) * stride, Subnormals::flush, run_task);
}

void run_shared_rows(const BackendSetup& setup, const SoftmaxProblem& problem,
                     const SoftmaxPlan& plan) {
  const Index width = setup.kernels.panel_width;
  const Index length = problem.x.shape[-1];
  const Index chunks = ceil_div(length, kSoftmaxChunk);
  const Index row_bytes = bytes_for<Weighed>(1, length, width);
  const Scratch scratch = setup.executor.borrow(row_count(problem.x) * row_bytes);
  // Calls step(row, part) for each of `parts` of each row.
  const auto pass = [&](Index parts, int workers, const auto& step) {
    const auto run_task = [&](Index task, Arena /*none*/) {
      const Index row = task / parts;
      Arena arena(scratch.data() + row * row_bytes);
      const Weighed weighed(arena, 1, length, width);
      const SoftmaxProblem matrices = matrices_at(problem, row / problem.x.shape[-2]);
      const Index first = row % problem.x.shape[-2];
      step(RowGroup(setup.kernels, matrices, {first, first + 1}, weighed, plan), task % parts);
    };
    setup.executor.run({row_count(problem.x) * parts, workers}, 0, Subnormals::flush, run_task);
  };
  pass(chunks, plan.schedule.workers, [](const RowGroup& row, Index chunk) { row.weigh(chunk); });
  pass(1, 1, [](const RowGroup& row, Index /*part*/) { row.combine_chunks(); });
  pass(chunks, plan.schedule.workers, [](const RowGroup& row, Index chunk) { row.write(chunk); });
}

}  // namespace

void run_softmax(const BackendSetup& setup, const SoftmaxProblem& problem) {
  const SoftmaxProblem batch = as_matrices(problem);
  const Dims& shape = batch.x.shape;
  const SoftmaxPlan plan =
      plan_softmax({.matrices = leading_count(shape, shape.rank() - 2),
                    .rows = shape[-2],
                    .length = shape[-1],
                    .strided = column_major(batch.x) || column_major(batch.out),
                    .plain = is_plain(batch.x) && is_plain(batch.out) && !batch.log &&
                             setup.kernels.lanes <= shape[-1],
                    .aligned = rows_start_on_lines(batch.out)},
                   machine_of(setup));
  if (plan.across_lanes) return run_across_lanes(setup, batch, plan);
  if (plan.pipelined) return run_pipelined(setup, batch, plan);
  (plan.shares_rows ? run_shared_rows : run_whole_rows)(setup, batch, plan);
}

}  // namespace attnkit
