// Bad calls: the message names the argument, what it was and what was needed, and nothing is
// written.
#include "support/checks.h"

namespace attnkit::test {
namespace {

// Operands of a good attention call, for each case to spoil one way.
struct Operands {
  Operands() = default;
  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;
  ~Operands() { CHECK_EXACTLY(out, Values(element_count(out.shape), 7)); }

  void attend(const AttentionOptions& options) const { attention(context, q, k, v, out, options); }

  Context context = kernel_subjects().front().context();
  Tensor q = Tensor({2, 4, 3, 8}).fill(0);
  Tensor k = Tensor({2, 2, 5, 8}).fill(0);
  Tensor v = Tensor({2, 2, 5, 8}).fill(0);
  Tensor out = Tensor({2, 4, 3, 8}).fill(7);
  Tensor out_matrix = out.select(0, 0).select(0, 0);  // [3, 8]
  Tensor out_packed = out.select(0, 0);               // [4, 3, 8]
};

TEST_CASE_FIXTURE(Operands, "errors: attention shapes") {
  const auto with = [&](const Dims& k_shape, const Dims& v_shape) {
    attention(context, q, Tensor(k_shape), Tensor(v_shape), out);
  };
  CHECK_ERROR(with({2, 2, 5, 8}, {2, 2, 6, 8}), invalid_argument, "v", "5", "6");
  CHECK_ERROR(with({2, 0, 5, 8}, {2, 0, 5, 8}), invalid_argument, "heads", "0", "4");
  CHECK_ERROR(with({2, 3, 5, 8}, {2, 3, 5, 8}), invalid_argument, "heads", "3", "4");
  CHECK_ERROR(with({2, 2, 5, 9}, {2, 2, 5, 8}), invalid_argument, "k", "8", "9");
  CHECK_ERROR(with({7, 2, 5, 8}, {7, 2, 5, 8}), invalid_argument, "k", "2", "7");
  CHECK_ERROR(with({2, 2, 5, 8}, {2, 2, 5, 6}), invalid_argument, "out", "[2, 4, 3, 6]");
  CHECK_ERROR(with({2, 5, 8}, {2, 5, 8}), invalid_argument, "k", "[2, 5, 8]");
  CHECK_ERROR(attend({.mask = Tensor({3, 6})}), invalid_argument, "mask", "[3, 6]", "[2, 4, 3, 5]");
  CHECK_ERROR(attend({.mask = Tensor({1, 2, 4, 3, 5})}), invalid_argument, "mask");
  CHECK_ERROR(attend({.lse = Tensor({2, 4})}), invalid_argument, "lse", "[2, 4]", "[2, 4, 3]");
}

TEST_CASE_FIXTURE(Operands, "errors: attention options") {
  for (const float scale : {kNaN, kInf}) {
    CHECK_ERROR(attend({.scale = scale}), invalid_argument, "scale");
  }
  for (const float softcap : {0.0F, -1.0F, kNaN, kInf}) {
    CHECK_ERROR(attend({.softcap = softcap}), invalid_argument, "softcap");
  }
  const Values three = {1, 1, 1};
  const Indices three_numbers = {1, 1, 1};
  CHECK_ERROR(attend({.sinks = three}), invalid_argument, "sinks", "3", "4");
  CHECK_ERROR(attend({.align = Align::top_left, .alibi_slopes = three}), invalid_argument,
              "alibi_slopes", "3", "4");
  CHECK_ERROR(attend({.kv_lens = three_numbers}), invalid_argument, "kv_lens", "3", "2");
  CHECK_ERROR(attend({.causal = true, .align = std::span(three_numbers)}), invalid_argument,
              "align", "3", "2");
  CHECK_ERROR(attend({.align = Align::top_left, .window = {.left = -3}}), invalid_argument,
              "window", "-3");
}

TEST_CASE_FIXTURE(Operands, "errors: gemm, softmax and merge") {
  const Tensor a({3, 5});
  const Tensor b({5, 8});
  CHECK_ERROR(gemm(context, a, Tensor({6, 8}), out_matrix), invalid_argument, "5", "6");
  CHECK_ERROR(gemm(context, a, Tensor({5, 9}), out_matrix), invalid_argument, "out", "[3, 9]");
  CHECK_ERROR(gemm(context, Tensor({5}), b, out_matrix), invalid_argument, "a", "[5]");
  CHECK_ERROR(gemm(context, Tensor({4, 3, 5}), Tensor({7, 5, 8}), out_packed), invalid_argument,
              "4", "7");
  CHECK_ERROR(gemm(context, a, b, out_matrix, {.bias = Tensor({9})}), invalid_argument, "bias",
              "[9]", "[8]");

  CHECK_ERROR(softmax(context, q, out, {.axis = 4}), invalid_argument, "axis", "4");
  CHECK_ERROR(softmax(context, q, out, {.axis = -5}), invalid_argument, "axis", "-5");
  CHECK_ERROR(softmax(context, k, out), invalid_argument, "out", "[2, 2, 5, 8]", "[2, 4, 3, 8]");

  const Tensor lse({2, 4, 3});
  using Views = std::vector<View>;
  CHECK_ERROR(merge(context, {}, {}, out), invalid_argument, "outputs");
  CHECK_ERROR(merge(context, Views{q, q}, Views{lse}, out), invalid_argument, "2", "1");
  CHECK_ERROR(merge(context, Views{q, k}, Views{lse, lse}, out), invalid_argument, "[2, 2, 5, 8]");
  CHECK_ERROR(merge(context, Views{q}, Views{a}, out), invalid_argument, "lse", "[3, 5]");
}

TEST_CASE_FIXTURE(Operands, "errors: layers") {
  const Tensor square({8, 8});
  const Tensor oblong({8, 5});
  CHECK_ERROR(Linear(context, {q}), invalid_argument, "weight", "[2, 4, 3, 8]");
  CHECK_ERROR(Linear(context, {oblong, Tensor({5})}), invalid_argument, "bias", "[5]", "[8]");
  CHECK_ERROR(Linear(context, {oblong})(q, out), invalid_argument, "x", "8", "5");
  CHECK_ERROR(Linear(context, {square})(k, out), invalid_argument, "out", "[2, 2, 5, 8]");

  const SelfAttentionWeights weights = {{square}, {square}, {square}};
  CHECK_ERROR(SelfAttention(context, {{square}, {oblong}, {square}}), invalid_argument, "key",
              "[8, 5]", "[8, 8]");
  CHECK_ERROR(SelfAttention(context, weights, 3), invalid_argument, "heads", "3", "8");
  CHECK_ERROR(SelfAttention(context, weights, 0), invalid_argument, "heads", "0");
  const SelfAttention layer(context, weights);
  CHECK_ERROR(layer(Tensor({3, 5}), out_matrix), invalid_argument, "x", "5", "8");
  CHECK_ERROR(layer(q, out), invalid_argument, "x", "[2, 4, 3, 8]");
  CHECK_ERROR(layer(square, out_matrix), invalid_argument, "out", "[3, 8]", "[8, 8]");
}

TEST_CASE_FIXTURE(Operands, "errors: element types") {
  const Tensor flags(q.shape, DType::boolean);
  CHECK_ERROR(attention(context, flags, k, v, out), invalid_type, "q", "bool");
  CHECK_ERROR(softmax(context, q, flags), invalid_type, "out", "bool");
  CHECK_ERROR(gemm(context, flags, Tensor({8, 8}), out), invalid_type, "a", "bool");
  CHECK_ERROR(attend({.lse = Tensor({2, 4, 3}, DType::f16)}), invalid_type, "lse", "f16", "f32");
  CHECK_ERROR(softmax(context, View(q.data, static_cast<DType>(9), q.shape), out), invalid_type,
              "x");
  CHECK_ERROR(KVCache(context, {.pages = 1, .kv_heads = 1, .dim = 1, .dtype = DType::boolean}),
              invalid_type, "bool");
}

TEST_CASE_FIXTURE(Operands, "errors: malformed views") {
  CHECK_ERROR(softmax(context, View(nullptr, DType::f32, q.shape), out), invalid_argument, "x",
              "null");
  CHECK_ERROR(softmax(context, View(q.address(0) + 2, DType::f32, {3, 8}), out_matrix),
              invalid_argument, "x", "align");
  CHECK_ERROR(softmax(context, View(q.data, DType::f32, {3, 8}, {1}), out_matrix), invalid_argument,
              "x", "strides");
}

TEST_CASE_FIXTURE(Operands, "errors: an output that overlaps an input, or itself") {
  const Tensor square = Tensor({8, 8}).fill(0);
  const Tensor row = out_matrix.select(0, 2);
  const Tensor inner_lse = out.select(3, 0);
  CHECK_ERROR(attention(context, out, k, v, out), invalid_argument, "out", "overlap", "q");
  CHECK_ERROR(attend({.mask = row.slice(0, 0, 5)}), invalid_argument, "overlap", "mask");
  CHECK_ERROR(attend({.lse = inner_lse}), invalid_argument, "overlap", "lse");
  CHECK_ERROR(attend({.sinks = std::span(static_cast<const float*>(out.data), 4)}),
              invalid_argument, "overlap", "sinks");
  CHECK_ERROR(gemm(context, out, square, out), invalid_argument, "overlap");
  CHECK_ERROR(gemm(context, q, square, out, {.bias = row}), invalid_argument, "overlap", "bias");
  CHECK_ERROR(Linear(context, {square})(out, out), invalid_argument, "overlap");
  CHECK_ERROR(SelfAttention(context, {{square}, {square}, {square}})(out_packed, out_packed),
              invalid_argument, "overlap");
  CHECK_ERROR(merge(context, std::array<View, 1>{out}, std::array<View, 1>{q.select(3, 0)}, out),
              invalid_argument, "overlap");
  CHECK_ERROR(softmax(context, row.slice(0, 0, 7), row.slice(0, 1, 8)), invalid_argument,
              "overlap");
  const Tensor corner = out_matrix.slice(1, 0, 3);
  CHECK_ERROR(softmax(context, corner.swapped(), corner), invalid_argument, "overlap");
  for (const Dims& strides : {Dims{0, 1}, Dims{4, 1}}) {
    CHECK_ERROR(
        softmax(context, Tensor({3, 8}), MutableView(out.data, DType::f32, {3, 8}, strides)),
        invalid_argument, "out", "strides");
  }
}

TEST_CASE("errors: neighbours in one buffer do not count as overlapping") {
  const Tensor both = Tensor({2, 2}).fill(0);
  softmax(reference(), both.select(0, 0), both.select(0, 1));
  CHECK_EXACTLY(both, {0, 0, 0.5F, 0.5F});
}

}  // namespace
}  // namespace attnkit::test
