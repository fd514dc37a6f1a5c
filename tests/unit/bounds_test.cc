// Sizes from 0 to past 2^31, with no access outside a tensor.
#include <cmath>

#include "support/attention_case.h"

namespace attnkit::test {
namespace {

// Makes tensors of ones that touch an inaccessible page at the given end.
struct FlushTensors {
  Tensor operator()(const Dims& shape) const { return Tensor(shape, type, flush).fill(1); }

  DType type;
  Flush flush;
};

void check_all(const Tensor& out, Index value) {
  CHECK_CLOSE(out, Values(element_count(out.shape), static_cast<float>(value)), {.relative = 1e-3});
  CHECK(out.gaps_untouched());
}

// Each of three sizes takes every value from 0 to 33, in each type and at each end.
void for_each_small_size(
    const std::function<void(const Context&, const FlushTensors&, Index, Index, Index)>& check) {
  for_each_context(kernel_subjects(), [&](const Context& context) {
    for (const DType type : kFloatTypes) {
      for (const Flush flush : {Flush::start, Flush::end}) {
        for (Index size = 0; size <= 33; ++size) {
          INFO(std::string(name_of(type)), ", size ", size);
          check(context, {type, flush}, size, size, size);
          check(context, {type, flush}, size % 5, 33 - size, size * 7 % 34);
        }
      }
    }
  });
}

TEST_CASE("bounds: gemm and Linear") {
  for_each_small_size([](const Context& context, FlushTensors ones, Index m, Index n, Index k) {
    const Tensor bias = ones({n});
    for (const Tensor& a : {ones({m, k}), ones({k, m}).swapped()}) {
      for (const Tensor& b : {ones({k, n}), ones({n, k}).swapped()}) {
        const Tensor out = ones({m, n});
        gemm(context, a, b, out, {.beta = 1, .bias = bias});
        check_all(out, k + 2);
        Linear(context, {b.swapped(), bias})(a, out);
        check_all(out, k + 1);
      }
    }
  });
}

TEST_CASE("bounds: softmax") {
  for_each_small_size([](const Context& context, FlushTensors ones, Index m, Index n, Index) {
    for (const int axis : {0, 1}) {
      const Tensor out = ones({m, n});
      softmax(context, ones({m, n}), out, {.axis = axis});
      CHECK_CLOSE(out, Values(m * n, 1 / static_cast<float>(out.shape[axis])), {});
      CHECK(out.gaps_untouched());
    }
  });
}

TEST_CASE("bounds: attention and merge") {
  for_each_small_size(
      [](const Context& context, FlushTensors ones, Index q_len, Index kv_len, Index dim) {
        const Tensor q = ones({1, 1, q_len, dim});
        const Tensor kv = ones({1, 1, kv_len, dim});
        const Tensor out = ones(q.shape).fill(kNaN);
        const Tensor lse({1, 1, q_len}, DType::f32, ones.flush);
        for (const DType mask_type : {DType::boolean, ones.type}) {
          const Tensor mask = FlushTensors{mask_type, ones.flush}({q_len, kv_len});
          attention(context, q, kv, kv, out, {.scale = 0, .mask = mask, .lse = lse});
          check_all(out, kv_len > 0 ? 1 : 0);
          const float added = mask_type == DType::boolean ? 0 : 1;
          CHECK_CLOSE(lse, Values(q_len, added + std::log(static_cast<float>(kv_len))), {});
          CHECK(lse.gaps_untouched());
        }
        const Tensor merged = ones(q.shape).fill(kNaN);
        merge(context, std::array<View, 2>{out, out}, std::array<View, 2>{lse, lse}, merged);
        check_all(merged, kv_len > 0 ? 1 : 0);
      });
}

TEST_CASE("bounds: SelfAttention") {
  for_each_small_size([](const Context& context, FlushTensors ones, Index seq, Index size, Index) {
    const Index hidden = std::max<Index>(size, 1);
    const Tensor weight = ones({hidden, hidden});
    const Tensor bias = ones({hidden});
    const Tensor out = ones({seq, hidden});
    const SelfAttention layer(context, {{weight, bias}, {weight, bias}, {weight, bias}});
    layer(ones({seq, hidden}), out);
    check_all(out, hidden + 1);
  });
}

TEST_CASE("bounds: an empty batch may have null data") {
  for_each_context(all_subjects(), [](const Context& context) {
    const MutableView none(nullptr, DType::f32, {0, 2, 4, 4});
    CHECK_NOTHROW(gemm(context, none, none, none));
    CHECK_NOTHROW(softmax(context, none, none));
    CHECK_NOTHROW(attention(context, none, none, none, none, {.causal = true}));
    const MutableView no_tokens(nullptr, DType::f32, {0, 2, 4});
    CHECK_NOTHROW(attention_varlen(context, no_tokens, no_tokens, no_tokens, Indices{0}, Indices{0},
                                   no_tokens));
  });
}

TEST_CASE("bounds: rows more than 2^32 elements from the first" * doctest::test_suite("full")) {
  Random random(1);
  constexpr Index kRows = 40;
  constexpr Index kStride = (Index{1} << 32) / (kRows - 2);
  const Tensor near = random.normals({1, 1, kRows, 24}, DType::bf16);
  const Tensor far(DType::bf16, near.shape, {0, 0, kStride, 1}, Flush::end);
  const Tensor weight = near.select(0, 0).select(0, 0).slice(0, 0, 24);
  using Unary = std::function<void(const Context&, const Tensor&, const Tensor&)>;
  for (const Unary& call : std::initializer_list<Unary>{
           [](auto& context, auto& x, auto& out) { attention(context, x, x, x, out); },
           [](auto& context, auto& x, auto& out) { softmax(context, x, out); },
           [](auto& context, auto& x, auto& out) { softmax(context, x, out, {.axis = 2}); },
           [&](auto& context, auto& x, auto& out) { gemm(context, x, weight, out); },
           [&](auto& context, auto& x, auto& out) { Linear(context, {weight})(x, out); }}) {
    for_each_context(kernel_subjects(), [&](const Context& context) {
      const Tensor expected(near.shape, DType::bf16);
      const Tensor out(near.shape, DType::bf16);
      call(context, near, expected);
      call(context, far.assign(near.values()), out);
      CHECK_SAME_BITS(out, expected);
      call(context, near, far.fill(0));
      CHECK_SAME_BITS(far, expected);
    });
  }
}

}  // namespace
}  // namespace attnkit::test
