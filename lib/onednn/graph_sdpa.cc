// The pattern that oneDNN Graph recognises as scaled dot-product attention.
#include <vector>

#include "core/layout.h"
#include "onednn/operations.h"
#include "onednn/tensors.h"

namespace attnkit::onednn {
namespace {

namespace graph = dnnl::graph;
using Tensor = graph::logical_tensor;

// The inputs come first, in the order in which they are passed.
enum TensorId : std::uint8_t { kQ, kK, kV, kScale, kBias, kOut, kDots, kScaled, kBiased, kWeights };

Tensor logical(TensorId id, const View& view) {
  const dnnl::memory::desc layout = describe(view);
  return {id, static_cast<Tensor::data_type>(layout.get_data_type()), layout.get_dims(),
          layout.get_strides()};
}

graph::compiled_partition compile(const dnnl::engine& engine, const std::vector<Tensor>& inputs,
                                  const Tensor& out) {
  Tensor::dims shape = inputs[kQ].get_dims();
  shape.back() = inputs[kK].get_dims().at(shape.size() - 2);
  const auto scores = [&](TensorId id, Tensor::data_type type = Tensor::data_type::f32) {
    return Tensor(id, type, shape, Tensor::layout_type::strided);
  };
  const Tensor weights = scores(kWeights, out.get_data_type());
  const bool biased = inputs.size() > kBias;

  using Op = graph::op;
  graph::graph pattern(dnnl::engine::kind::cpu);
  pattern.set_fpmath_mode(dnnl::fpmath_mode::strict);
  pattern.add_op(Op(0, Op::kind::MatMul, {inputs[kQ], inputs[kK]}, {scores(kDots)})
                     .set_attr(Op::attr::transpose_b, true));
  pattern.add_op(Op(1, Op::kind::Multiply, {scores(kDots), inputs[kScale]}, {scores(kScaled)}));
  if (biased) {
    pattern.add_op(Op(2, Op::kind::Add, {scores(kScaled), inputs[kBias]}, {scores(kBiased)}));
  }
  pattern.add_op(Op(3, Op::kind::SoftMax, {scores(biased ? kBiased : kScaled)}, {weights})
                     .set_attr<std::int64_t>(Op::attr::axis, -1));
  pattern.add_op(Op(4, Op::kind::MatMul, {weights, inputs[kV]}, {out}));
  pattern.finalize();

  const std::vector<graph::partition> partitions = pattern.get_partitions();
  if (partitions.size() != 1 || !partitions[0].is_supported()) {
    fail(ErrorCode::unsupported, "oneDNN Graph does not fuse this attention");
  }
  return partitions[0].compile(inputs, {out}, engine);
}

// Graph knows attention without grouped heads by its four axes.
View without_group_axis(const View& view) {
  return {view.data,
          view.dtype,
          {view.shape[0], view.shape[1], view.shape[3], view.shape[4]},
          {view.strides[0], view.strides[1], view.strides[3], view.strides[4]}};
}

}  // namespace

void graph_sdpa(Runtime& runtime, const AttentionBlock& block) {
  Scratch scratch(runtime);
  const DType type = runtime.operand_type(runtime.operand_type(block.q.dtype, block.out.dtype),
                                          runtime.operand_type(block.k.dtype, block.v.dtype));
  const auto fits = [&](const View& view) {
    return view.dtype == type && has_contiguous_rows(view);
  };
  const auto operand = [&](const View& view) {
    const View usable = fits(view) ? view : View(scratch.copy_of(view, type));
    return block.q.shape[2] == 1 ? without_group_axis(usable) : usable;
  };
  const MutableView out = fits(block.out) ? block.out : scratch.tensor(type, block.out.shape);
  std::vector<View> views{operand(block.q), operand(block.k), operand(block.v),
                          View(&block.scale, {1})};
  if (block.bias) {
    views.push_back(block.q.shape[2] == 1 ? without_group_axis(*block.bias) : *block.bias);
  }

  Key key;
  std::vector<Tensor> layouts;
  std::vector<graph::tensor> inputs;
  for (const View& view : views) {
    add_layout(key, view);
    layouts.push_back(logical(static_cast<TensorId>(layouts.size()), view));
    inputs.emplace_back(layouts.back(), runtime.engine, handle_of(view));
  }
  add_layout(key, out);
  const Tensor out_layout = logical(kOut, operand(out));
  runtime.graphs.find(key, [&] { return compile(runtime.engine, layouts, out_layout); })
      .execute(runtime.stream, inputs, {{out_layout, runtime.engine, out.data}});
  runtime.stream.wait();
  if (out.data != block.out.data) copy(out, block.out);
}

}  // namespace attnkit::onednn
