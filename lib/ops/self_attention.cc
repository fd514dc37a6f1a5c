#include "ops/self_attention.h"

#include <algorithm>
#include <initializer_list>

#include "core/layout.h"
#include "ops/attention.h"
#include "ops/blocking/machine.h"
#include "ops/convert.h"

namespace attnkit {
namespace {

class OwnedWeights {
 public:
  OwnedWeights(DType type, Index rows, Index columns)
      : weight_memory_(rows * columns * size_of(type)),
        bias_memory_(4 * rows),
        weight_(weight_memory_.data(), type, {rows, columns}),
        bias_(bias_memory_.data(), DType::f32, {rows}) {
    std::fill_n(static_cast<float*>(bias_.data), rows, 0.0F);
  }

  const MutableView& weight() const { return weight_; }
  const MutableView& bias() const { return bias_; }
  LinearWeights views() const { return {weight_, bias_}; }

 private:
  Buffer weight_memory_;
  Buffer bias_memory_;
  MutableView weight_;
  MutableView bias_;
};

DType common_type(std::initializer_list<LinearWeights> parts) {
  const DType first = parts.begin()->weight.dtype;
  const auto same = [&](const LinearWeights& part) { return part.weight.dtype == first; };
  return std::ranges::all_of(parts, same) ? first : DType::f32;
}

// One Linear whose output is that of each part, side by side.
TiledLinear stacked(const BackendSetup& setup, std::initializer_list<LinearWeights> parts) {
  const Index hidden = parts.begin()->weight.shape[0];
  const OwnedWeights all(common_type(parts), std::ssize(parts) * hidden, hidden);
  Range rows = {0, hidden};
  for (const LinearWeights& part : parts) {
    convert(setup.kernels, part.weight, sliced(all.weight(), 0, rows));
    if (part.bias) convert(setup.kernels, *part.bias, sliced(all.bias(), 0, rows));
    rows = {rows.end, rows.end + hidden};
  }
  return {setup, all.views()};
}

OwnedWeights folded_query(const BackendSetup& setup, const SelfAttentionWeights& weights) {
  const View& key = weights.key.weight;
  OwnedWeights folded(DType::f32, key.shape[0], key.shape[0]);
  run_gemm(setup, {.a = key.transposed(), .b = weights.query.weight, .out = folded.weight()});
  if (const auto& bias = weights.query.bias) {
    run_gemm(setup, {.a = with_axis(*bias, 0), .b = key, .out = with_axis(folded.bias(), 0)});
  }
  return folded;
}

}  // namespace

TiledSelfAttention::TiledSelfAttention(const BackendSetup& setup,
                                       const SelfAttentionWeights& weights, Index heads)
    : setup_(setup),
      native_bf16_(setup.kernels.has_bf16() &&
                   common_type({weights.query, weights.key, weights.value}) == DType::bf16),
      query_key_value_(stacked(setup, {weights.query, weights.key, weights.value})) {
  if (heads == 1 && weights.key.weight.shape[0] > 0) {
    folded_query_value_.emplace(
        stacked(setup, {folded_query(setup, weights).views(), weights.value}));
  }
}

void TiledSelfAttention::run(const SelfAttentionProblem& problem) const {
  const View& x = problem.x;
  AttentionProblem attention = problem.attention;
  // bf16 hardware on three projections beats f32 on two.
  const bool in_bf16 = native_bf16_ && x.dtype == DType::bf16 && attention.out.dtype == DType::bf16;
  // These three options would show the key bias that folding drops.
  const bool folds = folded_query_value_ && !in_bf16 && attention.softcap == 0 &&
                     attention.sinks.empty() && !attention.lse;

  const Index hidden = x.shape[2];
  const Index columns = (folds ? 2 : 3) * hidden;
  const Index stride = scratch_stride(columns, setup_.kernels.panel_width);
  const DType type = in_bf16 ? DType::bf16 : DType::f32;
  const Scratch memory = setup_.executor.borrow(row_count(x) * stride * size_of(type));
  const MutableView projected(memory.data(), type, {x.shape[0], x.shape[1], columns},
                              {x.shape[1] * stride, stride, 1});
  if (columns > 0) (folds ? *folded_query_value_ : query_key_value_).run(x, projected);

  const auto projection = [&](Index first) {
    return split_heads(sliced(projected, 2, {first, first + hidden}), attention.heads());
  };
  attention.q = projection(0);
  if (!folds) attention.k = projection(hidden);
  attention.v = projection(columns - hidden);
  run_attention(setup_, attention);
}

}  // namespace attnkit
