#include "support/attention_case.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/errors.h"

namespace attnkit::test {
namespace {

std::string list_of(const Indices& numbers) {
  std::string text;
  for (const Index number : numbers) text += concat(number, ",");
  return text;
}

Dims without_last_axis(const Dims& shape) { return std::span(shape.begin(), shape.end() - 1); }

Tensor random_mask(Random& random, const AttentionShape& shape) {
  const Dims full = {shape.batch, shape.heads, shape.q_len, shape.kv_len};
  Dims sizes;
  for (int axis = random.pick({0, 0, 0, 1, 2, 3}); axis < 4; ++axis) {
    sizes.push_back(random.chance(axis == 3 ? 8 : 35) ? 1 : full[axis]);
  }
  const DType type = random.chance(50) ? DType::boolean : random.float_type();
  // Scattered holes, and runs of keys long enough to hide whole blocks.
  const int holes = random.pick({0, 0, 10, 90});
  const Index run = random.pick({1, 40, 300});
  const Index hidden_run = random.between(0, 3);
  const Index tilt = random.pick({0, 0, 1});
  const float spread = random.pick({0.0F, 1.0F});
  return random.input(sizes, type).generate([&](const Dims& index) {
    const Index query = index.rank() > 1 ? index[-2] : 0;
    const bool hidden = random.chance(holes) || (index[-1] + tilt * query) / run % 3 == hidden_run;
    if (type == DType::boolean) return hidden ? 0.0F : 1.0F;
    return hidden ? -kInf : spread * random.normal();
  });
}

void choose_alignment(Random& random, const AttentionShape& shape, OwnedOptions& options) {
  const auto offset = [&] { return random.between(-shape.q_len, shape.kv_len + 1); };
  options.plain.align = random.pick({Align::top_left, Align::bottom_right, Align::bottom_right});
  if (random.chance(15)) options.plain.align = offset();
  if (random.chance(15)) {
    for (Index b = 0; b < shape.batch; ++b) options.offsets.push_back(offset());
  }
}

}  // namespace

AttentionOptions OwnedOptions::get() const {
  AttentionOptions options = plain;
  if (mask) options.mask = *mask;
  if (!offsets.empty()) options.align = std::span<const Index>(offsets);
  options.alibi_slopes = alibi_slopes;
  options.sinks = sinks;
  options.kv_lens = kv_lens;
  return options;
}

AttentionOptions OwnedOptions::writing_to(const Outputs& results) const {
  AttentionOptions options = get();
  if (results.size() > 1) options.lse = results[1];
  return options;
}

OwnedOptions OwnedOptions::of_sequence(Index b, Index q_len, Index kv_len) const {
  OwnedOptions one = *this;
  if (!offsets.empty()) one.offsets = {offsets[b]};
  if (!kv_lens.empty()) one.kv_lens = {kv_lens[b]};
  if (mask) {
    Tensor part = *mask;
    while (part.rank() < 4) part = part.with_batch_axis();
    if (part.shape[0] > 1) part = part.slice(0, b, b + 1);
    if (part.shape[2] > 1) part = part.slice(2, 0, q_len);
    if (part.shape[3] > 1) part = part.slice(3, 0, kv_len);
    one.mask = part;
  }
  return one;
}

std::string OwnedOptions::describe() const {
  std::string text;
  if (plain.scale) text += concat(" scale=", *plain.scale);
  if (plain.causal) text += " causal";
  if (!offsets.empty()) {
    text += concat(" offsets=", list_of(offsets));
  } else if (const auto* corner = std::get_if<Align>(&plain.align)) {
    text += *corner == Align::top_left ? " top_left" : " bottom_right";
  } else if (const auto* offset = std::get_if<Index>(&plain.align)) {
    text += concat(" offset=", *offset);
  }
  if (plain.window.left) text += concat(" left=", *plain.window.left);
  if (plain.window.right) text += concat(" right=", *plain.window.right);
  if (mask) text += concat(" mask=", test::describe(*mask));
  if (plain.softcap) text += concat(" softcap=", *plain.softcap);
  if (!alibi_slopes.empty()) text += " alibi";
  if (!sinks.empty()) text += " sinks";
  if (!kv_lens.empty()) text += concat(" kv_lens=", list_of(kv_lens));
  if (plain.precision == Precision::fast) text += " fast";
  return text;
}

AttentionResult AttentionCase::run(const Context& context, std::optional<DType> type) const {
  Dims shape = q.shape;
  shape[-1] = v.shape[-1];
  AttentionResult result = {Tensor(shape, type.value_or(q.dtype)),
                            Tensor(without_last_axis(shape))};
  attention(context, q, k, v, result.out, options.writing_to({result.out, result.lse}));
  return result;
}

AttentionCase AttentionCase::sequence(Index b) const {
  return {q.slice(0, b, b + 1), k.slice(0, b, b + 1), v.slice(0, b, b + 1),
          options.of_sequence(b, q.shape[2], k.shape[2])};
}

std::string AttentionCase::describe() const {
  return concat("q ", test::describe(q), ", k ", test::describe(k), ", v ", test::describe(v),
                options.describe());
}

Tolerance attention_tolerance(const std::vector<DType>& types, Precision precision) {
  const bool all_bf16 = std::ranges::all_of(types, [](DType type) { return type == DType::bf16; });
  // Rounding the weights moves their mean of values within ±3.5 by at most 3.5 * 2^-8.
  return {.absolute = precision == Precision::fast ? 5e-3 : 2e-5,
          .with_bf16_hardware = all_bf16 ? 3.5 * 0x1p-8 : 0};
}

AttentionCase plain_attention(Random& random, const AttentionShape& shape, DType type) {
  return {random.normals({shape.batch, shape.heads, shape.q_len, shape.dim}, type),
          random.normals({shape.batch, shape.kv_heads, shape.kv_len, shape.dim}, type),
          random.normals({shape.batch, shape.kv_heads, shape.kv_len, shape.v_dim}, type)};
}

AttentionShape random_attention_shape(Random& random) {
  constexpr Index kMostProducts = 4'000'000;
  while (true) {
    AttentionShape shape = {.batch = random.between(1, 3), .kv_heads = random.between(1, 2)};
    shape.heads = shape.kv_heads * random.pick({1, 1, 2, 3, 4, 7, 8});
    const bool decode = random.chance(30);
    shape.q_len = decode ? random.pick({1, 1, 2, 3, 5}) : random.size(random.pick({70, 300}));
    shape.kv_len = decode ? random.between(1, 2100) : random.size(random.pick({130, 600}));
    if (!decode && random.chance(25)) shape.kv_len = shape.q_len;
    shape.dim = random.size(130);
    shape.v_dim = random.chance(60) ? shape.dim : random.size(130);
    const Index scores = shape.batch * shape.heads * shape.q_len * shape.kv_len;
    if (scores * (shape.dim + shape.v_dim + 16) <= kMostProducts) return shape;
  }
}

OwnedOptions random_attention_options(Random& random, const AttentionShape& shape) {
  OwnedOptions options;
  AttentionOptions& plain = options.plain;
  choose_alignment(random, shape, options);
  if (random.chance(30)) {
    plain.scale = random.pick({-1.0F, 0.0F, 0.3F, 1.5F}) / std::sqrt(static_cast<float>(shape.dim));
  }
  plain.causal = random.chance(40);
  if (random.chance(25)) plain.window.left = random.size(shape.kv_len) - 1;
  if (random.chance(15)) plain.window.right = random.size(shape.kv_len) - 1;
  if (random.chance(40)) options.mask = random_mask(random, shape);
  if (random.chance(20)) plain.softcap = random.pick({0.5F, 5.0F, 50.0F});
  if (random.chance(20)) {
    // The penalty stays under 30 or so: f32 scores far from 0 are coarser than the tolerance.
    options.alibi_slopes =
        random.values(shape.heads, 4.0F / static_cast<float>(shape.q_len + shape.kv_len));
  }
  if (random.chance(20)) options.sinks = random.values(shape.heads, 2);
  return options;
}

AttentionCase random_attention(Random& random) {
  const AttentionShape shape = random_attention_shape(random);
  const DType common = random.float_type();
  const bool mixed = random.chance(30);
  const auto type = [&] { return mixed ? random.float_type() : common; };
  AttentionCase call = {
      random.input({shape.batch, shape.heads, shape.q_len, shape.dim}, type()),
      random.input({shape.batch, shape.kv_heads, shape.kv_len, shape.dim}, type()),
      random.input({shape.batch, shape.kv_heads, shape.kv_len, shape.v_dim}, type()),
      random_attention_options(random, shape)};
  if (random.chance(30)) {
    for (Index b = 0; b < shape.batch; ++b) {
      call.options.kv_lens.push_back(random.chance(10) ? 0 : random.size(shape.kv_len));
    }
  }
  return call;
}

std::vector<Output> random_outputs(Random& random, const Dims& shape, std::vector<DType> types,
                                   Precision precision) {
  types.push_back(random.chance(70) ? types.front() : random.float_type());
  std::vector<Output> outputs = {
      {random.output(shape, types.back()), attention_tolerance(types, precision)}};
  if (random.chance(50)) {
    outputs.push_back({random.output(without_last_axis(shape), DType::f32),
                       attention_tolerance({DType::f32}, precision)});
  }
  return outputs;
}

void check_attention(const AttentionCase& call, Random& random) {
  INFO(call.describe());
  Dims shape = call.q.shape;
  shape[-1] = call.v.shape[-1];
  check_against_oracles(random_outputs(random, shape, {call.q.dtype, call.k.dtype, call.v.dtype},
                                       call.options.plain.precision),
                        [&](const Context& context, const Outputs& results) {
                          attention(context, call.q, call.k, call.v, results[0],
                                    call.options.writing_to(results));
                        });
}

Indices random_lengths(Random& random, Index batch, Index longest) {
  Indices lengths(batch);
  for (Index& length : lengths) length = random.chance(15) ? 0 : random.size(longest);
  lengths[random.between(0, batch - 1)] = longest;
  return lengths;
}

Indices starts_of(const Indices& lengths) {
  Indices starts(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), starts.begin() + 1);
  return starts;
}

Tensor unpacked(const Tensor& packed, Index begin, Index end) {
  return packed.slice(0, begin, end).swapped(0, 1).with_batch_axis();
}

}  // namespace attnkit::test
