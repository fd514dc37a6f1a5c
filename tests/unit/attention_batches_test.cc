// Packed sequences, paged keys and merged shards.
#include <algorithm>

#include "support/attention_case.h"

namespace attnkit::test {
namespace {

struct PackedBatch {
  explicit PackedBatch(Random& random)
      : shape(random_attention_shape(random)),
        q_starts(starts_of(random_lengths(random, shape.batch, shape.q_len))),
        kv_lens(random_lengths(random, shape.batch, shape.kv_len)),
        kv_starts(starts_of(kv_lens)),
        q(random.input({q_starts.back(), shape.heads, shape.dim}, random.float_type())),
        k(random.input({kv_starts.back(), shape.kv_heads, shape.dim}, random.float_type())),
        v(random.input({kv_starts.back(), shape.kv_heads, shape.v_dim}, k.dtype)),
        options(random_attention_options(random, shape)) {
    if (random.chance(20)) options.plain.precision = Precision::fast;
  }

  AttentionCase sequence(Index b) const {
    return {unpacked(q, q_starts[b], q_starts[b + 1]), unpacked(k, kv_starts[b], kv_starts[b + 1]),
            unpacked(v, kv_starts[b], kv_starts[b + 1]),
            options.of_sequence(b, q_starts[b + 1] - q_starts[b], kv_lens[b])};
  }

  // `call` must agree with the oracles, and with plain attention on each sequence.
  void check(Random& random, const Call& call) const {
    INFO("q ", describe(q), ", k ", describe(k), ", v ", describe(v), options.describe());
    const Precision precision = options.plain.precision;
    const Tensor out({q.shape[0], shape.heads, shape.v_dim});
    const Tensor lse({q.shape[0], shape.heads});
    call(reference(), {out, lse});
    for (Index b = 0; b < shape.batch; ++b) {
      const AttentionResult alone = sequence(b).run(reference(), DType::f32);
      CHECK_SAME_BITS(unpacked(out, q_starts[b], q_starts[b + 1]), alone.out);
      CHECK_SAME_BITS(unpacked(lse, q_starts[b], q_starts[b + 1]), alone.lse);
    }
    check_against_oracles(random_outputs(random, out.shape, {q.dtype, k.dtype}, precision), call);
  }

  AttentionShape shape;
  Indices q_starts;
  Indices kv_lens;
  Indices kv_starts;
  Tensor q;
  Tensor k;
  Tensor v;
  OwnedOptions options;
};

TEST_CASE("attention_varlen: random batches") {
  for_each_seed(150, [](Random& random) {
    const PackedBatch batch(random);
    batch.check(random, [&](const Context& context, const Outputs& results) {
      attention_varlen(context, batch.q, batch.k, batch.v, batch.q_starts, batch.kv_starts,
                       results[0], batch.options.writing_to(results));
    });
  });
}

TEST_CASE("attention_paged: random batches in shuffled pages, with NaN in every unused slot") {
  for_each_seed(150, [](Random& random) {
    PackedBatch batch(random);
    const AttentionShape& shape = batch.shape;
    batch.options.kv_lens = batch.kv_lens;
    const Index page_size = random.pick({1, 3, 16, 16, 32, 100, 256});
    CAPTURE(page_size);
    const Index width = ceil_div(shape.kv_len, page_size) + random.between(0, 1);
    const Indices pages = random.permutation(shape.batch * width);
    const Tensor k =
        random.output({std::ssize(pages), shape.kv_heads, page_size, shape.dim}, batch.k.dtype);
    const Tensor v =
        random.output({std::ssize(pages), shape.kv_heads, page_size, shape.v_dim}, batch.v.dtype);
    std::vector<std::int32_t> table(pages.size(), -1);
    for (Index b = 0; b < shape.batch; ++b) {
      for (Index page = 0; page * page_size < batch.kv_lens[b]; ++page) {
        const Index slot = b * width + page;
        table[slot] = static_cast<std::int32_t>(pages[slot]);
        const Range tokens = piece(page, page_size, batch.kv_lens[b]);
        const Index first = batch.kv_starts[b] + tokens.begin;
        for (const auto& [paged, packed] : {std::pair{k, batch.k}, {v, batch.v}}) {
          const Values values = unpacked(packed, first, first + tokens.size()).values();
          paged.select(0, pages[slot]).slice(1, 0, tokens.size()).assign(values);
        }
      }
    }
    batch.check(random, [&](const Context& context, const Outputs& results) {
      attention_paged(context, batch.q, {k, v, table}, batch.q_starts, results[0],
                      batch.options.writing_to(results));
    });
  });
}

TEST_CASE("merge: attention over shards of the keys equals attention over all") {
  for_each_seed(30, [](Random& random) {
    const AttentionShape shape = random_attention_shape(random);
    AttentionCase whole = plain_attention(random, shape);
    const Index offset = shape.kv_len - shape.q_len;
    whole.options.plain = {.causal = true, .align = offset};
    const AttentionResult expected = whole.run(reference());
    Indices cuts = {0, shape.kv_len};
    for (Index i = random.between(0, 4); i > 0; --i) cuts.push_back(random.size(shape.kv_len));
    std::ranges::sort(cuts);

    for_each_context(all_subjects(), [&](const Context& context) {
      Outputs outputs;
      Outputs lses;
      for (std::size_t i = 0; i + 1 < cuts.size(); ++i) {
        const AttentionCase shard = {whole.q,
                                     whole.k.slice(2, cuts[i], cuts[i + 1]),
                                     whole.v.slice(2, cuts[i], cuts[i + 1]),
                                     {.plain = {.causal = true, .align = offset - cuts[i]}}};
        const AttentionResult result = shard.run(context);
        outputs.push_back(result.out);
        lses.push_back(result.lse);
      }
      const AttentionResult merged = {Tensor(expected.out.shape), Tensor(expected.lse.shape)};
      merge(context, std::vector<View>(outputs.begin(), outputs.end()),
            std::vector<View>(lses.begin(), lses.end()), merged.out, merged.lse);
      CHECK_CLOSE(merged.out, expected.out.values(), {.absolute = 2e-5});
      CHECK_CLOSE(merged.lse, expected.lse.values(), {.absolute = 2e-5});
    });
  });
}

TEST_CASE("merge: random shapes, layouts and types") {
  for_each_seed(100, [](Random& random) {
    Dims rows;
    for (Index axes = random.between(0, 3); axes > 0; --axes) rows.push_back(random.size(6));
    Dims shape = rows;
    shape.push_back(random.size(600));
    Outputs outputs;
    Outputs lses;
    for (Index shards = random.between(1, 5); shards > 0; --shards) {
      outputs.push_back(random.input(shape, random.float_type()));
      lses.push_back(random.input(rows, DType::f32).generate([&](const Dims&) {
        return random.chance(20) ? -kInf : (random.chance(5) ? kNaN : 3 * random.normal());
      }));
    }
    check_against_oracles({{random.output(shape, random.float_type()), {.absolute = 4e-6}},
                           {random.output(rows, DType::f32), {.absolute = 4e-6}}},
                          [&](const Context& context, const Outputs& results) {
                            merge(context, std::vector<View>(outputs.begin(), outputs.end()),
                                  std::vector<View>(lses.begin(), lses.end()), results[0],
                                  results[1]);
                          });
  });
}

}  // namespace
}  // namespace attnkit::test
