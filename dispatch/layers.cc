#include "attnkit/layers.h"

#include "core/backend.h"
#include "core/layout.h"
#include "dispatch/attention_options.h"
#include "dispatch/checks.h"

namespace attnkit {
namespace {

// `prefix` is how messages name the projection.
LinearWeights checked(std::string_view prefix, const LinearWeights& weights) {
  check_floats(concat(prefix, "weight"), weights.weight, "out_features, in_features");
  check_bias(concat(prefix, "bias"), weights.bias, weights.weight.shape[0]);
  return {tidy(weights.weight), tidy(weights.bias)};
}

// With a leading axis of size 1 if it has fewer than `rank`.
template <class Void>
BasicView<Void> batched(const BasicView<Void>& view, int rank) {
  return view.rank() < rank ? with_axis(tidy(view), 0) : tidy(view);
}

}  // namespace

Linear::Linear(const Context& context, const LinearWeights& weights) : context_(context) {
  reporting_allocation_failure([&] {
    packed_ = backend_of(context).pack_linear(checked("", weights));
    out_features_ = weights.weight.shape[0];
    in_features_ = weights.weight.shape[1];
  });
}

void Linear::operator()(const View& x, const MutableView& out) const {
  reporting_allocation_failure([&] {
    check_floats("x", x);
    require(x.rank() > 0 && x.shape[-1] == in_features_, "x has shape ", x.shape,
            " but must be [..., ", in_features_, "] for this weight");
    Dims shape = x.shape;
    shape[-1] = out_features_;
    check_output("out", out, shape);
    check_apart("out", out, "x", x);
    if (element_count(shape) > 0) packed_->run(batched(x, 2), batched(out, 2));
  });
}

SelfAttention::SelfAttention(const Context& context, const SelfAttentionWeights& weights,
                             std::int64_t heads)
    : context_(context), heads_(heads) {
  reporting_allocation_failure([&] {
    const SelfAttentionWeights valid = {checked("query.", weights.query),
                                        checked("key.", weights.key),
                                        checked("value.", weights.value)};
    hidden_ = valid.query.weight.shape[1];
    check_shape("query.weight", valid.query.weight, {hidden_, hidden_});
    check_shape("key.weight", valid.key.weight, {hidden_, hidden_});
    check_shape("value.weight", valid.value.weight, {hidden_, hidden_});
    require(heads > 0 && heads <= std::max<Index>(hidden_, 1) && hidden_ % heads == 0, "heads is ",
            heads, " but must divide the hidden size, ", hidden_);
    packed_ = backend_of(context).pack_self_attention(valid, heads);
  });
}

void SelfAttention::operator()(const View& x, const MutableView& out,
                               const AttentionOptions& options) const {
  reporting_allocation_failure([&] {
    check_floats("x", x);
    require((x.rank() == 2 || x.rank() == 3) && x.shape[-1] == hidden_, "x has shape ", x.shape,
            " but must be [batch, seq, ", hidden_, "] or [seq, ", hidden_, "] for these weights");
    check_output("out", out, x.shape);
    check_apart("out", out, "x", x);

    const View input = batched(x, 3);
    const View heads = split_heads(input, heads_);
    SelfAttentionProblem problem{
        input, {.q = heads, .k = heads, .v = heads, .out = split_heads(batched(out, 3), heads_)}};
    apply_options(options, problem.attention);
    const Dims lse_shape = std::span(heads.shape.end() - 1 - x.rank(), heads.shape.end() - 1);
    check_outputs(out, options.lse, lse_shape, problem.attention);
    if (options.lse) problem.attention.lse = batched(*options.lse, 3);
    if (writes_anything(problem.attention)) packed_->run(problem);
  });
}

}  // namespace attnkit
