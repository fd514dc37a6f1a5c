// Attention against the oracles.
#include <cmath>

#include "support/attention_case.h"

namespace attnkit::test {
namespace {

void check_shape(Random& random, const AttentionShape& shape, DType type) {
  AttentionCase call = plain_attention(random, shape, type);
  call.options.plain = {.causal = random.chance(50), .align = Align::bottom_right};
  check_attention(call, random);
}

TEST_CASE("attention: sizes on either side of every tile edge") {
  Random random(1);
  for (const DType type : kFloatTypes) {
    for (const Index size : edge_sizes(rounds(200) + 65)) {
      check_shape(random, {.q_len = size, .kv_len = 41, .dim = 19}, type);
      check_shape(random, {.heads = size, .kv_len = 41, .dim = 19}, type);
      for (const Index q_len : {1, 67}) {
        check_shape(random, {.q_len = q_len, .kv_len = 21, .dim = size, .v_dim = 19}, type);
        check_shape(random, {.q_len = q_len, .kv_len = 21, .dim = 19, .v_dim = size}, type);
      }
    }
    for (const Index size : edge_sizes(rounds(1800) + 257)) {
      for (const Index q_len : {1, 67}) {
        check_shape(random, {.q_len = q_len, .kv_len = size, .dim = 9}, type);
      }
    }
  }
}

TEST_CASE("attention: wide heads, and V narrower than K") {
  Random random(2);
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const auto& [dim, v_dim] : {std::pair{192, 128}, {576, 512}, {1031, 1031}}) {
      const Index kv_len = 30 + rounds(240);
      check_shape(random, {.q_len = 35, .kv_len = kv_len, .dim = dim, .v_dim = v_dim}, type);
      check_shape(random, {.heads = 4, .kv_len = 2 * kv_len, .dim = dim, .v_dim = v_dim}, type);
    }
  }
}

TEST_CASE("attention: decode with heads of no width still gives the LSE") {
  const Tensor q({1, 6, 1, 0});
  const Tensor kv({1, 2, 200, 0});
  for_each_context(all_subjects(), [&](const Context& context) {
    const AttentionCase call = {q, kv, kv, {.plain = {.scale = 1}}};
    CHECK_CLOSE(call.run(context).lse, Values(6, std::log(200.0F)), {});
  });
}

TEST_CASE("attention: a maximum that rises or falls from block to block") {
  Random random(3);
  for (const Index q_len : {1, 70}) {
    for (const float slope : {0.02F, -0.02F}) {
      AttentionCase call = plain_attention(random, {.q_len = q_len, .kv_len = 1300, .dim = 8});
      call.q.select(3, 0).fill(1);
      call.k.select(3, 0).generate(
          [&](const Dims& index) { return slope * static_cast<float>(index[2] - 650); });
      check_attention(call, random);
    }
  }
}

TEST_CASE("attention: one score far above or below the rest, for any row and at any key") {
  for_each_seed(60, [](Random& random) {
    const Index dim = random.chance(60) ? 8 : 260;
    const Index length = random.between(20, dim == 8 ? 300 : 40);
    AttentionCase call = plain_attention(random, {.q_len = length, .kv_len = length, .dim = dim});
    const Index query = random.between(0, length - 1);
    const Index key = random.between(0, length - 1);
    const float score = static_cast<float>(random.between(80, 400) * (random.chance(50) ? 1 : -1));
    call.q.select(3, dim - 1).generate([&](const Dims& at) {
      return at[2] == query ? 1.0F : 0.0F;
    });
    call.k.select(3, dim - 1).generate([&](const Dims& at) {
      return at[2] == key ? score * std::sqrt(static_cast<float>(dim)) : 0.0F;
    });
    check_attention(call, random);
  });
}

TEST_CASE("attention: decode with any number of rows and any head size") {
  for_each_seed(400, [](Random& random) {
    const AttentionShape shape = {.heads = random.between(1, 9),
                                  .kv_len = random.between(2, 70),
                                  .dim = random.between(1, 150)};
    check_shape(random, shape, random.float_type());
  });
}

TEST_CASE("attention: bf16 decode on heads of even size, whose elements may be taken in pairs") {
  for_each_seed(300, [](Random& random) {
    const Index kv_heads = random.between(1, 2);
    const AttentionShape shape = {.heads = kv_heads * random.between(1, 30),
                                  .kv_heads = kv_heads,
                                  .kv_len = random.between(2, random.chance(90) ? 140 : 600),
                                  .dim = random.pick({2, 8, 32}) * random.between(1, 9),
                                  .v_dim = random.between(1, random.chance(70) ? 70 : 300)};
    check_shape(random, shape, DType::bf16);
  });
}

TEST_CASE("attention: decode on equal blocks, whose keys and values may not move on alike") {
  for_each_seed(24, [](Random& random) {
    const Index kv_heads = random.between(2, 3);
    const Index kv_len = random.pick({96, 1024, 1100});
    const DType type = random.pick({DType::f32, DType::bf16});
    const auto cache = [&](Index dim) {
      const Index head = (kv_len + random.pick({0, 0, 3})) * dim * random.pick({1, 1, -1});
      return Tensor(type, {1, kv_heads, kv_len, dim}, {0, head, dim, 1}, Flush::end)
          .assign(random.values(kv_heads * kv_len * dim));
    };
    const Tensor q = random.normals({1, kv_heads * random.between(1, 8), 1, 32}, type);
    check_attention({q, cache(32), cache(random.pick({32, 32, 48}))}, random);
  });
}

TEST_CASE("attention: a few dozen queries on a longer cache, in thin panels, wide ones or both") {
  for_each_seed(60, [](Random& random) {
    const AttentionShape shape = {.q_len = random.between(25, 60),
                                  .kv_len = random.between(61, 400),
                                  .dim = random.pick({127, 128, 136})};
    check_shape(random, shape, random.float_type());
  });
}

TEST_CASE("attention: random shapes, layouts, types and options") {
  for_each_seed(600, [](Random& random) { check_attention(random_attention(random), random); });
}

TEST_CASE("attention: the same with precision fast") {
  for_each_seed(200, [](Random& random) {
    AttentionCase call = random_attention(random);
    call.options.plain.precision = Precision::fast;
    check_attention(call, random);
  });
}

TEST_CASE("attention: precision fast with any options, on shapes large enough to gain from it") {
  for_each_seed(20, [](Random& random) {
    const AttentionShape shape = {.heads = 2,
                                  .q_len = random.between(128, 200),
                                  .kv_len = random.between(256, 400),
                                  .dim = random.between(32, 80)};
    AttentionCase call = plain_attention(random, shape, random.float_type());
    call.options = random_attention_options(random, shape);
    call.options.plain.precision = Precision::fast;
    check_attention(call, random);
  });
}

// The backends share the code that turns options into key ranges, so agreement between them says
// nothing of it. Here the test writes the same rules out as an additive mask.
Tensor mask_meaning(const AttentionCase& call) {
  const OwnedOptions& options = call.options;
  const AttentionOptions& plain = options.plain;
  const Index q_len = call.q.shape[2];
  const Index kv_len = call.k.shape[2];
  const Tensor mask({call.q.shape[0], call.q.shape[1], q_len, kv_len});
  return mask.generate([&](const Dims& index) {
    const Index length = options.kv_lens.empty() ? kv_len : options.kv_lens[index[0]];
    Index position = index[2];
    if (!options.offsets.empty()) {
      position += options.offsets[index[0]];
    } else if (const auto* offset = std::get_if<Index>(&plain.align)) {
      position += *offset;
    } else if (std::get<Align>(plain.align) == Align::bottom_right) {
      position += length - q_len;
    }
    const Index ahead = index[3] - position;
    if (index[3] >= length || (plain.causal && ahead > 0) ||
        ahead > plain.window.right.value_or(ahead) || -ahead > plain.window.left.value_or(-ahead)) {
      return -kInf;
    }
    if (options.alibi_slopes.empty()) return 0.0F;
    return -options.alibi_slopes[index[1]] * static_cast<float>(std::abs(ahead));
  });
}

TEST_CASE("attention: positions, windows, ALiBi and lengths equal the mask that they describe") {
  for_each_seed(60, [](Random& random) {
    AttentionCase call = random_attention(random);
    call.options.mask.reset();
    INFO(call.describe());
    AttentionCase masked = call;
    masked.options = {
        .plain = {.scale = call.options.plain.scale, .softcap = call.options.plain.softcap},
        .mask = mask_meaning(call),
        .sinks = call.options.sinks};
    CHECK_CLOSE(call.run(reference(), DType::f32).out,
                masked.run(reference(), DType::f32).out.values(), {.absolute = 1e-5});
    check_attention(masked, random);
  });
}

TEST_CASE("attention: new tokens on a cache equal the last rows of one call on all tokens") {
  Random random(4);
  AttentionCase whole = plain_attention(
      random, {.heads = 8, .kv_heads = 2, .q_len = 134, .kv_len = 134, .dim = 32}, DType::bf16);
  whole.options.plain = {.causal = true, .align = Align::bottom_right};
  const Values expected = whole.run(reference(), DType::f32).out.slice(2, 97, 134).values();
  AttentionCase newest = whole;
  newest.q = whole.q.slice(2, 97, 134);
  for (const Subject& subject : all_subjects()) {
    CAPTURE(subject.name);
    const Tolerance tolerance = attention_tolerance({DType::bf16}, Precision::exact).on(subject);
    CHECK_CLOSE(newest.run(subject.context()).out, expected, tolerance);
    CHECK_CLOSE(whole.run(subject.context()).out.slice(2, 97, 134), expected, tolerance);
  }
}

TEST_CASE("attention: Q on every second element equals its contiguous copy") {
  Random random(5);
  for (const Index q_len : {1, 40}) {
    const AttentionCase dense = plain_attention(random, {.q_len = q_len, .kv_len = 50, .dim = 24});
    AttentionCase spread = dense;
    spread.q = Tensor({1, 1, q_len, 24, 2}).select(4, 0).assign(dense.q.values());
    for_each_context(all_subjects(), [&](const Context& context) {
      CHECK_SAME_BITS(spread.run(context).out, dense.run(context).out);
    });
  }
}

TEST_CASE("attention: K and V that are stored transposed equal their contiguous copies") {
  for_each_seed(40, [](Random& random) {
    const AttentionShape shape = {.heads = 2,
                                  .q_len = random.pick({1, 40}),
                                  .kv_len = random.size(300),
                                  .dim = random.size(80),
                                  .v_dim = random.size(80)};
    const DType type = random.float_type();
    const AttentionCase dense = plain_attention(random, shape, type);
    const auto by_columns = [&](const Tensor& tensor) {
      return tensor.swapped().contiguous(type).swapped();
    };
    const AttentionCase transposed = {dense.q, by_columns(dense.k), by_columns(dense.v)};
    // An f32 output, or contiguous bf16 would be multiplied in pairs.
    for_each_context(kernel_subjects(), [&](const Context& context) {
      CHECK_SAME_BITS(transposed.run(context, DType::f32).out, dense.run(context, DType::f32).out);
    });
  });
}

TEST_CASE("attention: a mask that leaves its first or its last keys alone") {
  for_each_seed(60, [](Random& random) {
    const AttentionShape shape = {
        .heads = 2, .q_len = random.pick({2, 70}), .kv_len = random.between(70, 330)};
    AttentionCase call = plain_attention(random, shape);
    call.options.plain = {.causal = random.chance(50), .align = Align::bottom_right};
    const Index edge = random.between(0, shape.kv_len - 1);
    const bool first = random.chance(50);
    const Tensor mask({random.chance(50) ? 1 : shape.q_len, shape.kv_len}, random.float_type());
    call.options.mask = mask.generate(
        [&](const Dims& at) { return (at[1] < edge + at[0]) == first ? 0.0F : 2.0F; });
    check_attention(call, random);
  });
}

}  // namespace
}  // namespace attnkit::test
