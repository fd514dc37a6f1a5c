// On one target, no result depends on the threads or on the rest of the batch.
#include <algorithm>
#include <limits>

#include "support/attention_case.h"
#include "support/workloads.h"

namespace attnkit::test {
namespace {

using RowWise = std::function<void(const Tensor& x, const Tensor& out)>;

// Parts of the first axis, taken alone, must give the bits that they get in the whole.
void check_parts(const Tensor& x, const Dims& out_shape, const RowWise& call) {
  const Tensor whole(out_shape, x.dtype);
  call(x, whole);
  const Index rows = x.shape[0];
  for (const Index count : {1, 2, 5, 8, 13, 33}) {
    CAPTURE(count);
    if (count >= rows) break;
    const Index first = (rows - count) * 2 / 3;
    const Tensor expected = whole.slice(0, first, first + count);
    const Tensor part(expected.shape, x.dtype);
    call(x.slice(0, first, first + count), part);
    CHECK_SAME_BITS(part, expected);
  }
}

TEST_CASE("same bits: on 1, 2, 7 and 64 threads, and in any order of tasks") {
  for_each_workload([](const Subject& subject, const Workload& workload) {
    const Tensor expected = workload.run(subject.context(1));
    CHECK_SAME_BITS(workload.run(subject.context(2)), expected);
    CHECK_SAME_BITS(workload.run(subject.context(7)), expected);
    CHECK_SAME_BITS(workload.run(subject.serial_context(64)), expected);
  });
}

TEST_CASE("same bits: attention on a sequence alone and among 63 others") {
  Random random(1);
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const auto& [q_len, kv_len] : {std::pair{1, 1100}, {37, 130}}) {
      AttentionCase batch = plain_attention(
          random, {.batch = 64, .heads = 2, .q_len = q_len, .kv_len = kv_len, .dim = 8}, type);
      for (const Precision precision : {Precision::exact, Precision::fast}) {
        batch.options.plain.precision = precision;
        for_each_context(kernel_subjects(), [&](const Context& context) {
          const AttentionResult all = batch.run(context);
          const AttentionResult alone = batch.sequence(41).run(context);
          CHECK_SAME_BITS(alone.out, all.out.slice(0, 41, 42));
          CHECK_SAME_BITS(alone.lse, all.lse.slice(0, 41, 42));
        });
      }
    }
  }
}

TEST_CASE("same bits: attention on each sequence of random batches") {
  for_each_seed(100, [](Random& random) {
    AttentionCase batch = random_attention(random);
    if (random.chance(30)) batch.options.plain.precision = Precision::fast;
    INFO(batch.describe());
    const Index b = random.between(0, batch.q.shape[0] - 1);
    const DType type = random.pick({batch.q.dtype, DType::f32});
    for_each_context(kernel_subjects(), [&](const Context& context) {
      CHECK_SAME_BITS(batch.sequence(b).run(context, type).out,
                      batch.run(context, type).out.slice(0, b, b + 1));
    });
  });
}

Tensor tokens_first(const Tensor& x) { return x.swapped(1, 2).contiguous(x.dtype).swapped(1, 2); }

// There a task takes several KV heads, and how many depends on the threads.
TEST_CASE("same bits: decode from [batch, seq, heads, dim], with any options and hidden NaN") {
  for_each_seed(60, [](Random& random) {
    AttentionShape shape = {.batch = random.between(1, 2),
                            .kv_heads = random.pick({2, 3, 8, 35}),
                            .q_len = random.pick({1, 1, 2, 5}),
                            .dim = random.size(40),
                            .v_dim = random.size(40)};
    shape.heads = shape.kv_heads * random.pick({1, 2, 5});
    shape.kv_len = random.between(6, 9000 / shape.kv_heads);
    AttentionCase by_head = plain_attention(random, shape, random.float_type());
    by_head.options = random_attention_options(random, shape);
    if (random.chance(40)) {
      // Each head ends its keys elsewhere, and one has a NaN among them that the mask hides.
      const Index hidden = random.between(1, shape.kv_len - 5);
      by_head.options.mask =
          Tensor({1, shape.heads, 1, shape.kv_len}).generate([&](const Dims& index) {
            return index[3] == hidden || index[3] >= shape.kv_len - index[1] / 7 % 3 ? -kInf : 0.0F;
          });
      by_head.v.select(1, shape.kv_heads - 1).select(1, hidden).fill(kNaN);
    }
    INFO(by_head.describe());
    const AttentionCase by_token = {by_head.q, tokens_first(by_head.k), tokens_first(by_head.v),
                                    by_head.options};
    for (const Subject& subject : kernel_subjects()) {
      CAPTURE(subject.name);
      const AttentionResult expected = by_head.run(subject.context(1));
      for (const int threads : {1, 2, 7}) {
        const AttentionResult result = by_token.run(subject.serial_context(threads));
        CHECK_SAME_BITS(result.out, expected.out);
        CHECK_SAME_BITS(result.lse, expected.lse);
      }
    }
    check_attention(by_token, random);
  });
}

TEST_CASE("same bits: wide panels on keys and values that are read where they lie, or packed") {
  Random random(2);
  // With tokens first, their rows are 2 KiB apart or 4, and so are packed.
  for (const auto& [heads, queries, dim] : {std::array<Index, 3>{8, 45, 64}, {2, 256, 512}}) {
    AttentionCase by_head = plain_attention(
        random, {.heads = heads, .kv_heads = heads, .q_len = queries, .kv_len = 301, .dim = dim});
    by_head.options.plain = {.align = Align::bottom_right, .window = {.left = 200}};
    const AttentionCase by_token = {by_head.q, tokens_first(by_head.k), tokens_first(by_head.v),
                                    by_head.options};
    for (const Subject& subject : kernel_subjects()) {
      CAPTURE(subject.name);
      const Context context = subject.context(1);  // so that a task has all the queries
      CHECK_SAME_BITS(by_token.run(context).out, by_head.run(context).out);
    }
  }
}

TEST_CASE("same bits: self-attention alone and padded on the right") {
  Random random(6);
  constexpr Index kPadded = 300;
  for (const DType type : {DType::f32, DType::bf16}) {
    const Tensor x = random.normals({1, 2, kPadded, 24}, type);
    for (const Index length : {1, 5, 37, 259}) {
      CAPTURE(length);
      Values hides(kPadded, -std::numeric_limits<float>::infinity());
      std::fill_n(hides.begin(), length, 0.0F);
      const Tensor mask(Dims{kPadded});
      mask.assign(hides);
      const Tensor alone = x.slice(2, 0, length);
      for_each_context(kernel_subjects(), [&](const Context& context) {
        // Each causal form cuts its rows into panels at other places.
        for (const bool causal : {false, true}) {
          const AttentionOptions plain = {.causal = causal, .align = Align::top_left};
          const Tensor expected = AttentionCase{alone, alone, alone, {plain}}.run(context).out;
          for (const OwnedOptions& padding : {OwnedOptions{.plain = plain, .mask = mask},
                                              {.plain = plain, .kv_lens = {length}}}) {
            const AttentionCase padded = {x, x, x, padding};
            CHECK_SAME_BITS(padded.run(context).out.slice(2, 0, length), expected);
          }
        }
      });
    }
  }
}

TEST_CASE("same bits: packed sequences of prefill and decode, together and alone") {
  Random random(2);
  const Indices q_starts = starts_of({1, 150, 3, 0, 40, 1});
  const Indices kv_starts = starts_of({1300, 300, 700, 9, 40, 5});
  for (const DType type : {DType::f32, DType::bf16}) {
    const Tensor q = random.normals({q_starts.back(), 2, 32}, type);
    const Tensor kv = random.normals({kv_starts.back(), 1, 32}, type);
    for (const Precision precision : {Precision::exact, Precision::fast}) {
      const AttentionOptions options = {
          .causal = true, .align = Align::bottom_right, .precision = precision};
      for_each_context(kernel_subjects(), [&](const Context& context) {
        const Tensor together(q.shape, type);
        attention_varlen(context, q, kv, kv, q_starts, kv_starts, together, options);
        for (std::size_t b = 0; b + 1 < q_starts.size(); ++b) {
          CAPTURE(b);
          const Tensor keys = unpacked(kv, kv_starts[b], kv_starts[b + 1]);
          const AttentionCase alone = {
              unpacked(q, q_starts[b], q_starts[b + 1]), keys, keys, {.plain = options}};
          CHECK_SAME_BITS(alone.run(context).out, unpacked(together, q_starts[b], q_starts[b + 1]));
        }
      });
    }
  }
}

TEST_CASE("same bits: a thin gemm whose threads share the depth") {
  Random random(7);
  // A wide Zen shares out the columns of the first, and the depth of the others.
  for (const auto& [m, n, k] :
       {std::array<Index, 3>{4, 4200, 521}, {5, 1100, 1021}, {2, 263, 2563}}) {
    const Tensor bias = random.normals({n});
    const Tensor b = random.normals({k, n});
    const Tensor a = random.normals({m, k});
    for (const Subject& subject : kernel_subjects()) {
      CAPTURE(subject.name);
      const Tensor alone = Tensor({m, n}).fill(1);
      const Tensor shared = alone.clone();
      gemm(subject.context(1), a, b, alone, {.beta = 2, .bias = bias});
      gemm(subject.context(2), a, b, shared, {.beta = 2, .bias = bias});
      CHECK_SAME_BITS(shared, alone);
    }
  }
}

TEST_CASE(
    "same bits: a small output of great depth, whose threads share out its rows or its depth") {
  for_each_seed(40, [](Random& random) {
    const Index m = random.between(5, 32);
    const Index n = random.between(2, 32);
    const Index k = random.between(1500, 7000);
    const DType type = random.pick({DType::f32, DType::f32, DType::bf16});
    const Tensor a = random.matrix(m, k, type);
    const Tensor b = random.matrix(k, n, type);
    const int threads = random.pick({2, 3, 8});
    for (const Subject& subject : kernel_subjects()) {
      CAPTURE(subject.name);
      const Tensor alone({m, n});
      const Tensor shared({m, n});
      gemm(subject.context(1), a, b, alone);
      gemm(subject.serial_context(threads), a, b, shared);
      CHECK_SAME_BITS(shared, alone);
    }
  });
}

TEST_CASE("same bits: a gemm that one thread packs, and several with fewer rows do not") {
  Random random(8);
  const Tensor a = random.normals({26, 8200});
  const Tensor b = random.normals({8200, 33});
  for (const Subject& subject : kernel_subjects()) {
    CAPTURE(subject.name);
    const Tensor alone({26, 33});
    const Tensor shared({26, 33});
    gemm(subject.context(1), a, b, alone);
    gemm(subject.context(8), a, b, shared);
    CHECK_SAME_BITS(shared, alone);
  }
}

TEST_CASE("same bits: a gemm from memory that one thread slices, and several do not") {
  Random random(9);
  const Tensor a = random.normals({25 + rounds(275), 263});
  for (const Tensor& b : {random.normals({263, 4003}), random.normals({4003, 263}).swapped()}) {
    for (const Subject& subject : kernel_subjects()) {
      CAPTURE(subject.name);
      const Tensor expected({a.shape[0], b.shape[1]});
      const Tensor out({a.shape[0], b.shape[1]});
      gemm(subject.serial_context(64), a, b, expected);
      gemm(subject.context(1), a, b, out);
      CHECK_SAME_BITS(out, expected);
    }
  }
}

TEST_CASE("same bits: rows of Linear, alone and among others") {
  Random random(3);
  for (const DType type : kFloatTypes) {
    for (const DType weight_type : {DType::f32, DType::bf16}) {
      const Tensor x = random.normals({64, 530}, type);
      const Tensor weight = random.normals({165, 530}, weight_type);
      const Tensor bias = random.normals({165});
      for_each_context(kernel_subjects(), [&](const Context& context) {
        check_parts(x, {64, 165}, Linear(context, {weight, bias}));
      });
    }
  }
}

TEST_CASE("same bits: the first few rows of Linear, however many there are") {
  Random random(5);
  for (const DType type : kFloatTypes) {
    for (const DType weight_type : kFloatTypes) {
      const Tensor x = random.normals({14, 275}, type);
      const Tensor weight = random.normals({300, 275}, weight_type);
      const Tensor bias = random.normals({300});
      for_each_context(kernel_subjects(), [&](const Context& context) {
        const Linear linear(context, {weight, bias});
        const Tensor all({14, 300}, type);
        linear(x, all);
        for (const Index rows : {1, 2, 3, 7, 13}) {
          const Tensor some({rows, 300}, type);
          linear(x.slice(0, 0, rows), some);
          CHECK_SAME_BITS(some, all.slice(0, 0, rows));
        }
      });
    }
  }
}

TEST_CASE("same bits: a gemm alone and in a batch that is too large for the caches") {
  Random random(9);
  const Tensor b = random.normals({33, 259, 259});
  for (const Index rows : {2, 13}) {
    if (rows > 2 + rounds(20)) continue;
    const Tensor a = random.normals({33, rows, 259});
    for_each_context(kernel_subjects(), [&](const Context& context) {
      for (const Tensor& right : {b, b.swapped()}) {
        const Tensor all(a.shape);
        const Tensor alone({rows, 259});
        gemm(context, a, right, all);
        gemm(context, a.select(0, 20), right.select(0, 20), alone);
        CHECK_SAME_BITS(alone, all.select(0, 20));
      }
    });
  }
}

TEST_CASE("same bits: rows of softmax, alone and among others") {
  Random random(4);
  for (const Dims& shape : {Dims{64, 3}, {64, 13}, {64, 21}, {64, 100}, {20, 333}, {20, 20'001}}) {
    const Tensor by_row = random.normals(shape);
    const Tensor by_column = by_row.swapped().contiguous(DType::f32).swapped();
    for (const bool log : {false, true}) {
      for_each_context(kernel_subjects(), [&](const Context& context) {
        for (const Tensor& rows : {by_row, by_column}) {
          INFO(describe(rows));
          check_parts(rows, shape, [&](const Tensor& x, const Tensor& out) {
            const Tensor like_x(x.dtype, x.shape, x.strides, Flush::end);
            softmax(context, x, like_x, {.log = log});
            out.assign(like_x.values());
          });
        }
      });
    }
  }
}

TEST_CASE("same bits: sequences of SelfAttention, alone and among others") {
  Random random(5);
  for (const DType type : {DType::f32, DType::bf16}) {
    const LayerTensors tensors(random, 40, type);
    for (const Index seq : {1, 19}) {
      const Tensor batch = random.normals({64, seq, 40}, type);
      for_each_context(kernel_subjects(), [&](const Context& context) {
        for (const Index heads : {1, 2}) {
          const SelfAttention layer(context, tensors.get(), heads);
          check_parts(batch, batch.shape,
                      [&](const Tensor& x, const Tensor& out) { layer(x, out); });
        }
      });
    }
  }
}

}  // namespace
}  // namespace attnkit::test
