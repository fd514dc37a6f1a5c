// The oneDNN backend against the reference, in every output type and on both attention paths.
#ifdef ATTNKIT_ONEDNN
#include "attnkit/onednn.h"

#include <omp.h>

#include "support/attention_case.h"

namespace attnkit::test {
namespace {

const Context& on_path(OneDnnAttention path) {
  static const Context graph({.backend = onednn_backend(OneDnnAttention::graph), .threads = 2});
  static const Context primitives(
      {.backend = onednn_backend(OneDnnAttention::primitives), .threads = 2});
  return path == OneDnnAttention::graph ? graph : primitives;
}

void check_on(OneDnnAttention path, const Tensor& out, const Tolerance& tolerance,
              const std::function<void(const Context&, const Tensor&)>& call) {
  const Tensor expected = out.contiguous(DType::f32);
  call(reference(), expected);
  call(on_path(path), out);
  CHECK_CLOSE(out, expected.values(), tolerance);
  CHECK(out.gaps_untouched());
}

void check_both_paths(AttentionCase call, Random& random) {
  Dims shape = call.q.shape;
  shape[-1] = call.v.shape[-1];
  const auto run = [&](const Context& context, const Tensor& out) {
    attention(context, call.q, call.k, call.v, out, call.options.get());
  };
  {
    INFO("primitives: ", call.describe());
    check_on(OneDnnAttention::primitives, random.output(shape, random.float_type()),
             {.absolute = 2e-5}, run);
  }
  call.options.plain.softcap.reset();
  call.options.sinks.clear();
  call.options.kv_lens.clear();
  INFO("graph: ", call.describe());
  // An f32 output, since with half types throughout Graph may round the weights.
  check_on(OneDnnAttention::graph, random.output(shape, DType::f32), {.absolute = 2e-5}, run);
}

TEST_CASE("onednn: attention agrees with the reference") {
  for_each_seed(60, [](Random& random) { check_both_paths(random_attention(random), random); });
}

TEST_CASE("onednn: NaN in a key reaches the rows that see it and no others") {
  for_each_seed(30, [](Random& random) {
    const AttentionShape shape = random_attention_shape(random);
    AttentionCase call = plain_attention(random, shape);
    call.options = random_attention_options(random, shape);
    const Index key = random.between(0, shape.kv_len - 1);
    (random.chance(50) ? call.k : call.v).slice(2, key, key + 1).fill(kNaN);
    check_both_paths(call, random);
  });
}

TEST_CASE("onednn: attention with more scores than one block holds") {
  Random random(1);
  for (const Index q_len : {400, 1100}) {
    AttentionCase call = plain_attention(
        random, {.heads = 6, .kv_heads = 3, .q_len = q_len, .kv_len = 1000, .dim = 2});
    call.options.plain = {.causal = true, .align = Align::bottom_right};
    if (q_len == 400) call.options.alibi_slopes = random.values(6, 0.002F);
    check_both_paths(call, random);
  }
}

TEST_CASE("onednn: gemm and Linear agree with the reference") {
  for_each_seed(100, [](Random& random) {
    const Index m = random.size(70);
    const Index n = random.size(70);
    const Index k = random.chance(10) ? 0 : random.size(70);
    const Tensor a = random.input({random.between(1, 3), m, k}, random.float_type());
    const Tensor b = random.input({random.pick({Index{1}, a.shape[0]}), k, n}, random.float_type());
    GemmOptions options{.alpha = random.pick({1.0F, 0.0F, -0.5F}),
                        .beta = random.pick({0.0F, 2.0F})};
    const Tensor bias = random.input({n}, random.float_type());
    if (random.chance(50)) options.bias = bias;
    const Tensor out = random.output({a.shape[0], m, n}, random.float_type());
    if (options.beta != 0) out.assign(random.values(element_count(out.shape)));
    INFO(describe(a), " times ", describe(b), ", alpha ", options.alpha, ", beta ", options.beta);
    check_on(OneDnnAttention::primitives, out, {.absolute = 4e-5},
             [&](const Context& context, const Tensor& c) { gemm(context, a, b, c, options); });
    check_on(OneDnnAttention::primitives, out, {.absolute = 4e-5},
             [&](const Context& context, const Tensor& y) {
               Linear(context, {b.select(0, 0).swapped(), options.bias})(a, y);
             });
  });
}

TEST_CASE("onednn: softmax keeps the rules for -inf and NaN, in place too") {
  for (const bool log : {false, true}) {
    const float zero = log ? -kInf : 0;
    const float one = log ? 0 : 1;
    const Tensor x = Tensor::of({3, 3}, {-kInf, -kInf, -kInf, 0, kNaN, 1, -kInf, 7, -kInf});
    for (const Tensor& out : {Tensor(x.shape), x}) {
      softmax(on_path(OneDnnAttention::primitives), x, out, {.log = log});
      CHECK_CLOSE(out, {zero, zero, zero, kNaN, kNaN, kNaN, zero, one, zero}, {.absolute = 1e-7});
    }
  }
}

TEST_CASE("onednn: what it cannot do is declined with a reason, and nothing is written") {
  Random random(1);
  const AttentionCase call = plain_attention(random, {});
  const Tensor out = Tensor(call.q.shape).fill(7);
  const Tensor lse({1, 1, 1});
  const Context& graph = on_path(OneDnnAttention::graph);
  CHECK_ERROR(attention(graph, call.q, call.k, call.v, out, {.lse = lse}), unsupported, "LSE");
  CHECK_ERROR(attention(graph, call.q, call.k, call.v, out, {.softcap = 1}), unsupported,
              "softcap");
  CHECK_EXACTLY(out, Values(call.q.shape[-1], 7));
}

TEST_CASE("onednn: the caller's OpenMP thread count is left as it was") {
  const int before = omp_get_max_threads();
  omp_set_num_threads(5);
  Random random(1);
  const AttentionCase call = plain_attention(random, {.heads = 8, .q_len = 4});
  attention(on_path(OneDnnAttention::graph), call.q, call.k, call.v, Tensor(call.q.shape));
  CHECK(omp_get_max_threads() == 5);
  omp_set_num_threads(before);
}

}  // namespace
}  // namespace attnkit::test
#endif
