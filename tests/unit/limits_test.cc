// Numbers past the limits are refused at once. Every case runs under a cap on memory and time.
#include <limits>

#include "support/attention_case.h"
#include "support/process.h"

namespace attnkit::test {
namespace {

constexpr Index kMost = std::numeric_limits<Index>::max();
constexpr Index kLeast = std::numeric_limits<Index>::min();

struct Capped {
  // A view that claims a shape and strides, over one element.
  MutableView claiming(const Dims& shape, const Dims& strides) const {
    return {element.data, DType::f32, shape, strides};
  }

  Context context = kernel_subjects().front().context();
  Tensor element = Tensor({1}).fill(1);
  Tensor tokens = Tensor({4, 1, 2}).fill(1);
  Tensor out{tokens.shape};
  ResourceCap cap;
};

TEST_CASE_FIXTURE(Capped, "limits: shapes and strides") {
  const Index large = Index{1} << 32;
  for (const Dims& shape : {Dims{large, large}, Dims{kMost, 1}, Dims{1 << 24, (1 << 24) + 1}}) {
    const MutableView x = claiming(shape, {0, 0});
    CHECK_ERROR(softmax(context, x, x), invalid_argument, "limit");
    CHECK_ERROR(Linear(context, {x}), invalid_argument, "limit");
  }
  CHECK_ERROR(element_count({0, large, large}), invalid_argument, "limit");
  CHECK_ERROR(softmax(context, claiming({-1, -1}, {0, 0}), out), invalid_argument, "negative");
  for (const Index stride : {kMost, kLeast, kMost / 4, Index{1} << 49}) {
    CHECK_ERROR(softmax(context, claiming(out.shape, {stride, 0, 0}), out), invalid_argument,
                "strides");
  }
  CHECK_ERROR(Dims(Indices(kMaxRank + 1, 1)), invalid_argument, "9", "8");
  CHECK_ERROR(gemm(context, claiming({large, 1}, {0, 0}), claiming({1, large}, {0, 0}), out),
              invalid_argument, "4294967296");
}

TEST_CASE_FIXTURE(Capped, "limits: the stride of an axis of one element is never used") {
  for (const Index stride : {kMost, kLeast}) {
    const MutableView x = claiming({1, 1, 1, 1}, {stride, stride, stride, stride});
    const Tensor result(x.shape);
    attention(context, x, x, x, result, {.mask = x});
    CHECK_CLOSE(result, {1}, {});
    gemm(context, x, x, result.fill(0));
    CHECK_CLOSE(result, {1}, {});
    softmax(context, x, result.fill(0));
    CHECK_CLOSE(result, {1}, {});
  }
}

TEST_CASE_FIXTURE(Capped, "limits: an empty output takes no time, however long its other axes") {
  const Index large = Index{1} << 22;
  const MutableView none = claiming({large, large, 0, 4}, {0, 0, 4, 1});
  CHECK_NOTHROW(softmax(context, none, none));
  CHECK_NOTHROW(softmax(context, none, none, {.axis = 2}));
  CHECK_NOTHROW(gemm(context, none, Tensor({4, 4}), none));
  CHECK_NOTHROW(attention(context, none, none, none, none));
}

TEST_CASE_FIXTURE(Capped, "limits: more memory than there is") {
  const MutableView weight = claiming({1 << 20, 1 << 20}, {0, 0});
  CHECK_ERROR(Linear(context, {weight}), out_of_resources, "memory");
  for (const Index heads : {1, 2}) {
    CHECK_ERROR(SelfAttention(context, {{weight}, {weight}, {weight}}, heads), out_of_resources,
                "memory");
  }
  CHECK_ERROR(KVCache(context, {.pages = 1 << 20, .kv_heads = 1 << 10, .dim = 1 << 10}),
              out_of_resources, "memory");
}

TEST_CASE_FIXTURE(Capped, "limits: the sizes of a KVCache") {
  using Field = Index KVCacheOptions::*;
  for (const Field field : {&KVCacheOptions::pages, &KVCacheOptions::page_size,
                            &KVCacheOptions::kv_heads, &KVCacheOptions::dim}) {
    for (const Index value : {Index{-1}, kMost, kLeast}) {
      KVCacheOptions options = {.pages = 2, .kv_heads = 2, .dim = 2};
      options.*field = value;
      CHECK_ERROR(KVCache(context, options), invalid_argument, std::to_string(value));
    }
  }
  CHECK_ERROR(KVCache(context, {.pages = 1, .page_size = 0, .kv_heads = 1, .dim = 1}),
              invalid_argument, "page_size");
  CHECK_ERROR(KVCache(context, {.pages = Index{1} << 32, .page_size = 1, .kv_heads = 1, .dim = 1}),
              invalid_argument, "pages");

  KVCache cache(context, {.pages = 2, .kv_heads = 1, .dim = 1});
  const Index many = Index{1} << 45;
  const MutableView flood = claiming({many, 1, 1}, {0, 0, 0});
  CHECK_ERROR(cache.append(std::array{cache.add_sequence()}, Indices{0, many}, flood, flood),
              cache_full, "page");
}

TEST_CASE_FIXTURE(Capped, "limits: lengths and offsets") {
  const Tensor x = unpacked(tokens, 0, 4);
  const auto attend = [&](const AttentionOptions& options) {
    attention(context, x, x, x, unpacked(out, 0, 4), options);
  };
  for (const Index length : {Index{-1}, Index{5}, kMost, kLeast}) {
    CHECK_ERROR(attend({.kv_lens = Indices{length}}), invalid_argument, "kv_lens",
                std::to_string(length));
  }
  for (const Index offset : {kMost, kLeast}) {
    CHECK_ERROR(attend({.causal = true, .align = offset}), invalid_argument, "align");
    CHECK_ERROR(attend({.causal = true, .align = std::span(&offset, 1)}), invalid_argument,
                "align");
  }
  CHECK_SAME_BITS(out, Tensor(out.shape));

  INFO("values that are huge but allowed");
  attend({.window = {kMost, kMost}});
  CHECK_CLOSE(out, Values(8, 1), {});
  attend({.causal = true, .align = -(Index{1} << 40)});
  CHECK_EXACTLY(out, Values(8, 0));
  attend({.causal = true, .align = Index{1} << 40});
  CHECK_CLOSE(out, Values(8, 1), {});
}

TEST_CASE_FIXTURE(Capped, "limits: a window costs its width, not the length of the keys") {
  const MutableView kv = claiming({1, 1, Index{1} << 40, 2}, {0, 0, 0, 0});
  attention(context, unpacked(tokens, 0, 4), kv, kv, unpacked(out, 0, 4),
            {.align = Align::bottom_right, .window = {100, 0}});
  CHECK_CLOSE(out, Values(8, 1), {});
}

TEST_CASE_FIXTURE(Capped, "limits: the starts of packed sequences") {
  const Indices good = {0, 1, 4};
  for (const Indices& bad :
       {Indices{}, Indices{0, 4}, Indices{1, 2, 4}, Indices{0, 1, 3}, Indices{0, 1, 5},
        Indices{0, -1, 4}, Indices{0, 5, 4}, Indices{0, kMost, 4}, Indices{0, kLeast, 4}}) {
    CHECK_ERROR(attention_varlen(context, tokens, tokens, tokens, bad, good, out), invalid_argument,
                "q_starts");
    CHECK_ERROR(attention_varlen(context, tokens, tokens, tokens, good, bad, out), invalid_argument,
                "kv_starts");
  }
  CHECK_SAME_BITS(out, Tensor(out.shape));
}

TEST_CASE_FIXTURE(Capped, "limits: block tables") {
  const Tensor pages = Tensor({3, 1, 2, 2}).fill(1);
  const auto attend = [&](const std::vector<std::int32_t>& table, const Indices& kv_lens) {
    attention_paged(context, tokens, {pages, pages, table}, Indices{0, 1, 4}, out,
                    {.kv_lens = kv_lens});
  };
  for (const std::int32_t page : {-1, 3, INT32_MAX, INT32_MIN}) {
    CHECK_ERROR(attend({0, 1, 2, page}, {4, 3}), invalid_argument, "block_table",
                std::to_string(page));
  }
  CHECK_ERROR(attend({0, 1, 2}, {1, 1}), invalid_argument, "block_table", "3");
  CHECK_ERROR(attend({0, 1, 2, 0}, {4, 5}), invalid_argument, "kv_lens", "5");
  CHECK_ERROR(attend({0, 1, 2, 0}, {4, kMost}), invalid_argument, "kv_lens");
  CHECK_ERROR(attend({0, 1, 2, 0}, {}), invalid_argument, "kv_lens");
  CHECK_ERROR(attend({}, {1, 1}), invalid_argument, "kv_lens");
  CHECK_SAME_BITS(out, Tensor(out.shape));
  attend({}, {0, 0});
  CHECK_EXACTLY(out, Values(8, 0));
}

}  // namespace
}  // namespace attnkit::test
