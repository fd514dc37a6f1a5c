#include <cmath>

#include "support/attention_case.h"
#include "support/workloads.h"

namespace attnkit::test {
namespace {

// [batch, seq, hidden] as [batch, heads, seq, hidden / heads]
Tensor split_heads(const Tensor& x, Index heads) {
  return Tensor::of({x.shape[0], x.shape[1], heads, x.shape[2] / heads}, x.values()).swapped(1, 2);
}

// The layer's definition, from operations that have tests of their own.
AttentionResult by_definition(const LayerTensors& layer, const Tensor& x, Index heads,
                              const OwnedOptions& options) {
  const auto project = [&](int which) {
    const Tensor projected(x.shape);
    gemm(reference(), x, layer.weights.at(which).swapped(), projected,
         {.bias = layer.biases.at(which)});
    return split_heads(projected, heads);
  };
  return AttentionCase{project(0), project(1), project(2), options}.run(reference());
}

TEST_CASE("SelfAttention: a layer worked by hand") {
  const float ln3 = std::log(3.0F);
  const Tensor zero = Tensor::of({1, 1}, {0});
  const Tensor one = Tensor::of({1, 1}, {1});
  const Tensor four = Tensor::of({1, 1}, {4});
  const Tensor biases = Tensor::of({3, 1}, {ln3, 5, 1});
  // Q is ln 3, K is [5, 6] and V is [1, 5], so the weights are 1/4 and 3/4.
  const SelfAttentionWeights weights = {
      {zero, biases.select(0, 0)}, {one, biases.select(0, 1)}, {four, biases.select(0, 2)}};
  for_each_context(all_subjects(), [&](const Context& context) {
    const Tensor out({2, 1});
    const Tensor lse({1, 2});
    const SelfAttention layer(context, weights);
    layer(Tensor::of({2, 1}, {0, 1}), out);
    CHECK_CLOSE(out, {4, 4}, {});
    layer(Tensor::of({2, 1}, {0, 1}), out, {.lse = lse});
    CHECK_CLOSE(lse, Values(2, 5 * ln3 + std::log(4.0F)), {});
  });
}

// Softcap, sinks and LSE all depend on K's bias, which the form for one head leaves out.
TEST_CASE("SelfAttention: random shapes, layouts, types, biases and options") {
  for_each_seed(120, [](Random& random) {
    const Index heads = random.pick({1, 1, 2, 3});
    const Index seq = random.size(130);
    const AttentionShape shape = {.batch = random.between(1, 3),
                                  .heads = heads,
                                  .q_len = seq,
                                  .kv_len = seq,
                                  .dim = random.size((seq > 30 ? 70 : 270) / heads)};
    const Index hidden = heads * shape.dim;
    LayerTensors tensors(random, hidden, random.float_type());
    for (std::optional<Tensor>& bias : tensors.biases) {
      if (random.chance(25)) bias.reset();
    }
    const Tensor x = random.input({shape.batch, seq, hidden}, DType::f32);
    OwnedOptions options;
    if (random.chance(70)) options = random_attention_options(random, shape);
    if (random.chance(25)) {
      options.kv_lens = random_lengths(random, shape.batch, seq);
      options.plain.align = Align::top_left;
    }
    INFO("x ", describe(x), ", heads ", heads, ", weights ", describe(tensors.weights[0]),
         options.describe());

    const Tolerance tolerance = {.absolute = 1e-4, .relative = 1e-5};
    std::vector<Output> outputs = {{random.output(x.shape, random.float_type()), tolerance}};
    if (random.chance(30)) outputs.push_back({Tensor({shape.batch, heads, seq}), tolerance});
    const Call call = [&](const Context& context, const Outputs& results) {
      SelfAttention(context, tensors.get(), heads)(x, results[0], options.writing_to(results));
    };
    check_against_oracles(outputs, call);

    const AttentionResult expected = by_definition(tensors, x, heads, options);
    const Outputs results = {Tensor(x.shape), Tensor(expected.lse.shape)};
    call(reference(), results);
    CHECK_CLOSE(split_heads(results[0], heads), expected.out.values(), tolerance);
    CHECK_CLOSE(results[1], expected.lse.values(), tolerance);
  });
}

TEST_CASE("SelfAttention: a half-precision layer is right to within its type's rounding") {
  Random random(1);
  for (const auto& [type, unit] : {std::pair{DType::bf16, 0x1p-8}, {DType::f16, 0x1p-11}}) {
    for (const Index heads : {1, 4}) {
      const LayerTensors tensors(random, 72, type);
      const Tensor x = random.normals({2, 45, 72}, type);
      const Tensor expected = by_definition(tensors, x, heads, {}).out;
      const Tensor out(x.shape, type);
      const double allowed = 2 * unit;  // Q, K, V, the weights and the output may each be rounded
      for_each_context(all_subjects(), [&](const Context& context) {
        SelfAttention(context, tensors.get(), heads)(x, out);
        CHECK(relative_l2_error(split_heads(out, heads), expected) < allowed);
      });
    }
  }
}

TEST_CASE("SelfAttention: padding that holds NaN changes no bit of the real tokens") {
  Random random(2);
  const LayerTensors tensors(random, 40);
  const Tensor x = random.normals({1, 50, 40});
  const Tensor padded = x.clone();
  padded.slice(1, 31, 50).fill(kNaN);
  const OwnedOptions options = {.kv_lens = {31}};
  for_each_context(all_subjects(), [&](const Context& context) {
    for (const Index heads : {1, 2}) {
      const SelfAttention layer(context, tensors.get(), heads);
      const Tensor clean(x.shape);
      const Tensor dirty(x.shape);
      layer(x, clean, options.get());
      layer(padded, dirty, options.get());
      CHECK_SAME_BITS(dirty.slice(1, 0, 31), clean.slice(1, 0, 31));
    }
  });
}

}  // namespace
}  // namespace attnkit::test
