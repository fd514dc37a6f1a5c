// Attention on inputs whose right answers are worked by hand. The reference backend is tested too.
#include <cmath>
#include <limits>
#include <numbers>

#include "support/attention_case.h"

namespace attnkit::test {
namespace {

constexpr float kLn2 = std::numbers::ln2_v<float>;

Tensor column(const Values& values) { return Tensor::of({1, 1, std::ssize(values), 1}, values); }

// Every score is 0, so each output is the mean of the values that its query can see.
AttentionCase averaging(Index q_len, const Values& values, const OwnedOptions& options) {
  return {column(Values(q_len, 0)), column(Values(values.size(), 1)), column(values), options};
}

void check_result(const AttentionCase& call, const Values& out, const Values& lse = {}) {
  INFO(call.describe());
  for_each_context(all_subjects(), [&](const Context& context) {
    const AttentionResult result = call.run(context);
    CHECK_CLOSE(result.out, out, {});
    if (!lse.empty()) CHECK_CLOSE(result.lse, lse, {.absolute = 1e-6});
  });
}

TEST_CASE("attention: the scale is 1/sqrt(dim) unless given, and may be any finite value") {
  const float ln3 = std::log(3.0F);
  AttentionCase call = {Tensor({1, 1, 1, 4}).fill(1),
                        Tensor::of({1, 1, 2, 4}, {0, 0, 0, 0, ln3, 0, ln3, 0}), column({0, 4})};
  check_result(call, {3}, {2 * kLn2});  // weights 1 and 3
  call.options.plain.scale = 1;
  check_result(call, {3.6F}, {std::log(10.0F)});
  call.options.plain.scale = 0;
  check_result(call, {2}, {kLn2});
  call.options.plain.scale = -0.5F;
  check_result(call, {1});
  call.options.plain.scale = 1e30F;
  check_result(call, {4});
}

TEST_CASE("attention: a query head reads KV head h / group") {
  check_result({Tensor({1, 6, 1, 1}).fill(0), Tensor({1, 2, 1, 1}).fill(0),
                Tensor::of({1, 2, 1, 1}, {5, 7})},
               {5, 5, 5, 7, 7, 7});
}

TEST_CASE("attention: alignment places the queries") {
  const Values v = {0, 1, 2, 3};
  const auto causal = [](Alignment align) -> OwnedOptions {
    return {.plain = {.causal = true, .align = align}};
  };
  check_result(averaging(1, v, causal(Align::top_left)), {0});
  check_result(averaging(1, v, causal(Align::bottom_right)), {1.5F});
  check_result(averaging(4, v, causal({})), {0, 0.5F, 1, 1.5F});
  check_result(averaging(2, v, causal(Index{1})), {0.5F, 1});
  check_result(averaging(3, {8, 2}, causal(Align::bottom_right)), {0, 8, 5}, {-kInf, 0, kLn2});

  AttentionCase two = {Tensor({2, 1, 1, 1}).fill(0), Tensor({2, 1, 3, 1}).fill(0),
                       Tensor::of({2, 1, 3, 1}, {2, 4, 6, 2, 4, 6}), causal(Align::bottom_right)};
  two.options.kv_lens = {2, 3};
  check_result(two, {3, 4});
  two.options.offsets = {5, 0};
  check_result(two, {3, 2});
}

TEST_CASE("attention: alignment must be given wherever libraries disagree on it") {
  for (OwnedOptions options :
       {OwnedOptions{.plain = {.causal = true}}, OwnedOptions{.plain = {.window = {.left = 1}}},
        OwnedOptions{.alibi_slopes = {1}}}) {
    CHECK_ERROR(averaging(1, {0, 1, 2, 3}, options).run(reference()), invalid_argument, "align",
                "top_left", "bottom_right");
    options.kv_lens = {2};
    CHECK_ERROR(averaging(2, {0, 1}, options).run(reference()), invalid_argument, "top_left",
                "bottom_right");
  }
  check_result(averaging(1, {2, 4, 9}, {.kv_lens = {2}}), {3});
}

TEST_CASE("attention: a window includes both of its ends") {
  const Values v = {2, 4, 12, 20};
  check_result(averaging(4, v, {.plain = {.window = {0, 0}}}), v);
  check_result(averaging(4, v, {.plain = {.window = {1, 1}}}), {3, 6, 12, 16});
  check_result(averaging(4, v, {.plain = {.window = {.left = 0}}}), {9.5F, 12, 16, 20});
  check_result(averaging(4, v, {.plain = {.window = {.right = 1}}}), {3, 6, 9.5F, 9.5F});
  check_result(averaging(4, v, {.plain = {.causal = true, .window = {1, 2}}}), {2, 3, 8, 16});
}

TEST_CASE("attention: a row with no visible key is zero and its LSE is -inf") {
  const Values v = {1, 2, 3, 6};
  const Values lse = {2 * kLn2, 2 * kLn2, 2 * kLn2, -kInf};
  const Tensor keep = Tensor({4, 4}, DType::boolean).fill(1);
  keep.select(0, 3).fill(0);
  check_result(averaging(4, v, {.mask = keep}), {3, 3, 3, 0}, lse);
  check_result(averaging(4, v, {.mask = Tensor::of({4, 1}, {0, 0, 0, -kInf})}), {3, 3, 3, 0}, lse);
  check_result(averaging(1, v, {.kv_lens = {0}}), {0}, {-kInf});
  check_result(averaging(2, {}, {}), {0, 0}, {-kInf, -kInf});
}

TEST_CASE("attention: any byte but zero in a boolean mask is true") {
  const Tensor keep({4}, DType::boolean);  // each byte is 0xFF
  keep.slice(0, 0, 1).fill(0);
  *keep.address(1) = std::byte{2};
  *keep.address(2) = std::byte{0x80};
  for (const Index q_len : {1, 70}) {
    check_result(averaging(q_len, {100, 1, 2, 6}, {.mask = keep}), Values(q_len, 3));
  }
}

TEST_CASE("attention: a finite mask value is added, however large") {
  const float most = std::numeric_limits<float>::max();
  for (const Index q_len : {1, 70}) {
    const auto check = [&](const Values& mask, float out, float lse) {
      check_result(averaging(q_len, {3, 6}, {.mask = Tensor::of({2}, mask)}), Values(q_len, out),
                   Values(q_len, lse));
    };
    check({0, kLn2}, 5, std::log(3.0F));
    check({-most, 0}, 6, 0);
    check({-most, -most}, 4.5F, -most);
    check({-most, -kInf}, 3, -most);
    check({-most, -0.9F * most}, 6, -0.9F * most);
    check({most, -most}, 3, most);
  }
}

TEST_CASE("attention: softcap comes after the scale and before the mask") {
  const OwnedOptions capped = {.plain = {.softcap = 1}};
  check_result(averaging(1, Values(65, 1), capped), {1});
  AttentionCase call = averaging(1, {1, 1000}, capped);
  call.options.mask = Tensor::of({2}, {0, -kInf});
  check_result(call, {1});

  call = {column({1}), column({3}), column({1}), {.plain = {.scale = 0.5F, .softcap = 2}}};
  call.options.mask = Tensor::of({1}, {10});
  check_result(call, {1}, {2 * std::tanh(0.75F) + 10});
  call.k.fill(1e30F);
  check_result(call, {1}, {12});
}

// With one key, each query's LSE is its score.
TEST_CASE("attention: softcap is accurate on either side of the cap, however large that is") {
  for (const float cap : {1e-20F, 0.5F, 50.0F, 1e30F, std::numeric_limits<float>::max()}) {
    CAPTURE(cap);
    Values scores = {1, -2};
    const int sixteenths = cap < 1e38F ? 40 : 15;
    for (int i = -sixteenths; i <= sixteenths; ++i)
      scores.push_back(cap / 16 * static_cast<float>(i));
    const AttentionCase call = {
        column(scores), column({1}), column({1}), {.plain = {.softcap = cap}}};
    for_each_context(kernel_subjects(), [&](const Context& context) {
      const Values lse = call.run(context).lse.values();
      for (std::size_t i = 0; i < scores.size(); ++i) {
        const double expected = cap * std::tanh(static_cast<double>(scores[i]) / cap);
        CHECK(std::abs(lse[i] - expected) <= 4e-7 * std::abs(expected));
      }
    });
  }
}

TEST_CASE("attention: ALiBi subtracts the slope times the distance, on both sides") {
  const OwnedOptions options = {.plain = {.align = Index{1}}, .alibi_slopes = {kLn2}};
  check_result(averaging(1, {2, 3, 12}, options), {5}, {kLn2});  // weights 1/2, 1 and 1/2
}

TEST_CASE("attention: a sink is one more unscaled logit, in the denominator only") {
  AttentionCase call = averaging(1, {4, 8}, {.plain = {.scale = 9, .softcap = 0.1F}});
  call.options.sinks = {kLn2};
  check_result(call, {3}, {2 * kLn2});
  call.options.sinks = {-kInf};
  check_result(call, {6}, {kLn2});
  call.options.sinks = {1000};
  check_result(call, {0}, {1000});
  call.options.kv_lens = {0};
  check_result(call, {0}, {1000});
}

TEST_CASE("merge: shards are weighted by their LSE, and an empty one has no effect") {
  for_each_context(all_subjects(), [](const Context& context) {
    const std::array outputs = {Tensor::of({3, 1}, {3, 0, 0}), Tensor::of({3, 1}, {6, 5, 0})};
    const std::array lses = {Tensor::of({3}, {500, -kInf, -kInf}),
                             Tensor::of({3}, {500, -500, -kInf})};
    const Tensor out({3, 1});
    const Tensor lse({3});
    merge(context, std::array<View, 2>{outputs[0], outputs[1]},
          std::array<View, 2>{lses[0], lses[1]}, out, lse);
    CHECK_CLOSE(out, {4.5F, 5, 0}, {});
    CHECK_CLOSE(lse, {500 + kLn2, -500, -kInf}, {});
  });
}

}  // namespace
}  // namespace attnkit::test
