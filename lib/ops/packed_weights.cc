#include "ops/packed_weights.h"

#include "ops/blocking/machine.h"
#include "ops/convert.h"

namespace attnkit {

PackedWeights::PackedWeights(const BackendSetup& setup, const View& weight)
    : kernels_(setup.kernels),
      type_(weight.dtype),
      depth_(weight.shape[1]),
      padded_columns_(round_up(weight.shape[0], kernels_.panel_width)),
      words_(4 * padded_columns_ * arithmetic_for(DType::f32).right.words(depth_)) {
  if (words_.size() == 0) return;
  const Format& format = arithmetic_for(DType::f32).right;
  const Index width = kernels_.panel_width;
  const Index work_size = Format::work_size(kDepthBlock, width);
  const int workers = workers_for(8 * static_cast<double>(words_.size()), setup.executor.threads());
  setup.executor.run(
      {padded_columns_ / width, workers}, 4 * work_size, Subnormals::keep,
      [&](Index task, Arena arena) {
        auto* work = arena.take<float>(work_size);
        const Range columns = piece(task, width, weight.shape[0]);
        for (Index block = 0; block < ceil_div(depth_, kDepthBlock); ++block) {
          const PackSource source = pack_source(weight, columns, piece(block, kDepthBlock, depth_));
          format.pack(source.rows, source.depth, 1, {{panel(block, columns.begin), width}}, work);
        }
      });
}

const Arithmetic& PackedWeights::arithmetic_for(DType input) const {
  if (type_ == DType::f32) return kernels_.f32;
  if (type_ == DType::f16) return kernels_.f32_by_f16;
  return input == DType::bf16 && kernels_.has_bf16() ? kernels_.bf16 : kernels_.f32_by_bf16;
}

float* PackedWeights::panel(Index depth_block, Index column) const {
  const Format& format = arithmetic_for(DType::f32).right;
  const Range depth = piece(depth_block, kDepthBlock, depth_);
  return reinterpret_cast<float*>(words_.data()) + format.words(depth.begin) * padded_columns_ +
         format.words(depth.size()) * column;
}

}  // namespace attnkit
