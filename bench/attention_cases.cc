#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <optional>

#include "attnkit/attnkit.h"
#include "bench/cases.h"
#include "bench/shape_table.h"
#include "bench/tensor.h"

namespace attnkit::bench {
namespace {

enum class Layout : std::uint8_t { heads_first, tokens_first, tokens_last, varlen, paged };
enum class Padding : std::uint8_t { none, boolean_row, finite_row, additive_matrix };

// So few that a padding mask shows its cost, and saves next to nothing.
constexpr Index kPaddedKeys = 5;

struct Setup {
  Index batch = 1;
  Index heads = 1;
  Index kv_heads = heads;
  Index q_len = 1;
  Index kv_len = q_len;
  Index dim = 64;
  Index v_dim = dim;
  AttentionOptions options{.align = Align::bottom_right};
  DType type = DType::f32;
  DType kv_type = type;
  Layout layout = Layout::heads_first;
  Padding padding = Padding::none;
  bool subnormal = false;  // every score but a row's first is far below it
};

Index visible_scores(const Setup& setup) {
  const Index keys = setup.kv_len - (setup.padding == Padding::none ? 0 : kPaddedKeys);
  Index scores = 0;
  for (Index position = setup.kv_len - setup.q_len; position < setup.kv_len; ++position) {
    const Index begin = position - setup.options.window.left.value_or(position);
    const Index end = setup.options.causal ? std::min(keys, position + 1) : keys;
    scores += std::max<Index>(end - std::max<Index>(begin, 0), 0);
  }
  return setup.batch * setup.heads * scores;
}

Tensor make_operand(const Setup& setup, DType type, Index heads, Index length, Index dim) {
  if (setup.layout == Layout::heads_first) return {type, {setup.batch, heads, length, dim}};
  const auto transposed = [&](const Dims& stored, int axis) {
    Tensor tensor(type, stored);
    tensor.view = tensor.view.transposed(axis, axis + 1);
    return tensor;
  };
  if (setup.layout == Layout::tokens_first) return transposed({setup.batch, length, heads, dim}, 1);
  if (setup.layout == Layout::tokens_last) return transposed({setup.batch, heads, dim, length}, 2);
  return {type, {setup.batch * length, heads, dim}};
}

Tensor make_padding_mask(const Setup& setup) {
  const bool boolean = setup.padding == Padding::boolean_row;
  const float visible = boolean ? 1 : 0;
  const bool finite = setup.padding == Padding::finite_row;
  using Limits = std::numeric_limits<float>;
  const float hidden = boolean ? 0 : finite ? Limits::lowest() : -Limits::infinity();
  Tensor mask(boolean ? DType::boolean : DType::f32,
              {setup.batch, 1, boolean || finite ? 1 : setup.q_len, setup.kv_len});
  for (Index key = 0; key < setup.kv_len; ++key) {
    mask.set_column(key,
                    [&](Index) { return key < setup.kv_len - kPaddedKeys ? visible : hidden; });
  }
  return mask;
}

std::vector<Index> even_starts(Index batch, Index length) {
  std::vector<Index> starts(batch + 1);
  for (Index b = 0; b <= batch; ++b) starts[b] = b * length;
  return starts;
}

Call prepare_paged(const Context& context, const Setup& setup, const Tensor& q, const Tensor& out) {
  KVCacheOptions shape{
      .kv_heads = setup.kv_heads, .dim = setup.dim, .v_dim = setup.v_dim, .dtype = setup.kv_type};
  shape.pages = setup.batch * (setup.kv_len / shape.page_size + 1);
  const auto cache = std::make_shared<KVCache>(context, shape);
  std::vector<KVCache::SequenceId> sequences(setup.batch);
  std::ranges::generate(sequences, [&] { return cache->add_sequence(); });
  // The sequences grow side by side, as in generation, so their pages interleave.
  const Tensor k = make_operand(setup, setup.kv_type, setup.kv_heads, shape.page_size, setup.dim);
  const Tensor v = make_operand(setup, setup.kv_type, setup.kv_heads, shape.page_size, setup.v_dim);
  for (Index length = 0; length < setup.kv_len; length += shape.page_size) {
    cache->append(sequences, even_starts(setup.batch, shape.page_size), k.view, v.view);
  }
  for (const auto sequence : sequences) cache->truncate(sequence, setup.kv_len);
  return [=, q_starts = even_starts(setup.batch, setup.q_len)] {
    cache->attend(sequences, q_starts, q.view, out.view, setup.options);
  };
}

Call prepare_attention(const Context& context, Setup setup) {
  const Tensor q = make_operand(setup, setup.type, setup.heads, setup.q_len, setup.dim);
  const Tensor out = make_operand(setup, setup.type, setup.heads, setup.q_len, setup.v_dim);
  if (setup.layout == Layout::paged) return prepare_paged(context, setup, q, out);

  const Tensor k = make_operand(setup, setup.kv_type, setup.kv_heads, setup.kv_len, setup.dim);
  const Tensor v = make_operand(setup, setup.kv_type, setup.kv_heads, setup.kv_len, setup.v_dim);
  if (setup.subnormal) {
    q.set_column(0, [&](Index) { return std::sqrt(static_cast<float>(setup.dim)); });
    k.set_column(0, [&](Index key) { return key % setup.kv_len == 0 ? 0 : kSubnormalLogit; });
  }
  if (setup.layout == Layout::varlen) {
    return [=, q_starts = even_starts(setup.batch, setup.q_len),
            kv_starts = even_starts(setup.batch, setup.kv_len)] {
      attention_varlen(context, q.view, k.view, v.view, q_starts, kv_starts, out.view,
                       setup.options);
    };
  }
  std::optional<Tensor> mask;
  if (setup.padding != Padding::none) {
    setup.options.mask = mask.emplace(make_padding_mask(setup)).view;
  }
  return [=, owned_mask = mask] {
    attention(context, q.view, k.view, v.view, out.view, setup.options);
  };
}

Case attention_case(const std::string& prefix, const Setup& setup, std::string_view variant = "") {
  const Index width = setup.dim + setup.v_dim;
  const Index bytes_per_column = setup.heads * setup.q_len * size_of(setup.type) +
                                 setup.kv_heads * setup.kv_len * size_of(setup.kv_type);
  return {case_name(prefix, setup.type, variant), 2 * width * visible_scores(setup),
          setup.batch * width * bytes_per_column,
          [setup](const Context& context) { return prepare_attention(context, setup); }};
}

Setup setup_of(const ShapeRow& row, DType type) {
  Setup setup{.batch = row.number("batch"),
              .heads = row.number("q_heads"),
              .kv_heads = row.number("kv_heads"),
              .q_len = row.number("q_len"),
              .kv_len = row.number("kv_len"),
              .dim = row.number("dim"),
              .v_dim = row.number("v_dim"),
              .type = type};
  setup.options.causal = row.number("causal") != 0;
  if (!row.text("window_left").empty()) setup.options.window.left = row.number("window_left");
  return setup;
}

void add_table_row(std::vector<Case>& cases, const ShapeRow& row, DType type) {
  const auto add = [&](std::string_view variant, const auto& change) {
    Setup setup = setup_of(row, type);
    change(setup);
    cases.push_back(attention_case("attention/" + row.text("name"), setup, variant));
  };
  const std::string& group = row.text("group");
  add("", [](Setup&) {});
  if (group == "decode") {
    add("paged", [](Setup& setup) { setup.layout = Layout::paged; });
  } else if (type != DType::f16) {
    add("fast", [](Setup& setup) { setup.options.precision = Precision::fast; });
  }
  if (type != DType::f32) return;

  if (group == "decode") {
    add("bf16kv", [](Setup& setup) { setup.kv_type = DType::bf16; });
    add("transposed", [](Setup& setup) { setup.layout = Layout::tokens_last; });
  } else if (group == "dense") {
    add("padded", [](Setup& setup) { setup.padding = Padding::boolean_row; });
    add("finite", [](Setup& setup) { setup.padding = Padding::finite_row; });
    add("additive", [](Setup& setup) { setup.padding = Padding::additive_matrix; });
  } else {
    add("unmasked", [](Setup& setup) { setup.options = {}; });
  }
  add("subnormal", [](Setup& setup) { setup.subnormal = true; });
  add("softcap", [](Setup& setup) { setup.options.softcap = 50; });
  add("varlen", [](Setup& setup) { setup.layout = Layout::varlen; });
}

Case layer_case(const ShapeRow& row, DType type, Precision precision) {
  const Index hidden = row.number("hidden");
  const Index heads = row.number("heads");
  const Dims shape{row.number("batch"), row.number("seq"), hidden};
  const Index elements = element_count(shape);
  const auto prepare = [=](const Context& context) -> Call {
    std::vector<Tensor> owned;
    const auto projection = [&] {
      const float deviation = 1 / std::sqrt(static_cast<float>(hidden));
      const View weight = owned.emplace_back(type, Dims{hidden, hidden}, deviation).view;
      return LinearWeights{weight, owned.emplace_back(type, Dims{hidden}, deviation).view};
    };
    const SelfAttention layer(context, {projection(), projection(), projection()}, heads);
    return [=, x = Tensor(type, shape), out = Tensor(type, shape)] {
      layer(x.view, out.view, {.precision = precision});
    };
  };
  // The work of the plain form, with three projections, whichever form a backend takes.
  return {case_name("self_attention/" + row.text("name"), type,
                    precision == Precision::fast ? "fast" : ""),
          elements * (6 * hidden + 4 * shape[1]),
          (2 * elements + 3 * hidden * hidden) * size_of(type), prepare};
}

Case merge_case(DType type) {
  constexpr Index kShards = 4;
  const Dims shape{4096, 128};
  const auto prepare = [=](const Context& context) -> Call {
    std::vector<Tensor> owned;
    std::vector<View> outputs;
    std::vector<View> lses;
    for (Index shard = 0; shard < kShards; ++shard) {
      outputs.emplace_back(owned.emplace_back(type, shape).view);
      lses.emplace_back(owned.emplace_back(DType::f32, Dims{shape[0]}).view);
    }
    return
        [=, shards = owned, out = Tensor(type, shape)] { merge(context, outputs, lses, out.view); };
  };
  const Index elements = element_count(shape);
  return {case_name("merge/small", type), 2 * kShards * elements,
          (kShards + 1) * elements * size_of(type), prepare};
}

Case append_case(const std::string& name, Index batch, Index length, DType type) {
  const KVCacheOptions shape{.pages = batch * (length / 64 + 1),
                             .page_size = 64,
                             .kv_heads = 8,
                             .dim = 128,
                             .dtype = type};
  const Dims tokens{batch * length, shape.kv_heads, shape.dim};
  const auto prepare = [=](const Context& context) -> Call {
    const auto cache = std::make_shared<KVCache>(context, shape);
    std::vector<KVCache::SequenceId> sequences(batch);
    std::ranges::generate(sequences, [&] { return cache->add_sequence(); });
    return [=, starts = even_starts(batch, length), k = Tensor(type, tokens),
            v = Tensor(type, tokens)] {
      cache->append(sequences, starts, k.view, v.view);
      for (const auto sequence : sequences) cache->truncate(sequence, 0);
    };
  };
  return {case_name("append/" + name, type), 0, 4 * element_count(tokens) * size_of(type), prepare};
}

}  // namespace

void add_attention_cases(std::vector<Case>& cases) {
  cases.push_back(attention_case("attention/tiny", {.q_len = 4, .dim = 16}));
  for (const ShapeRow& row : read_shape_table("attention")) {
    for (const DType type : kFloatTypes) add_table_row(cases, row, type);
  }
  for (const ShapeRow& row : read_shape_table("self_attention")) {
    for (const DType type : kFloatTypes) cases.push_back(layer_case(row, type, Precision::exact));
    cases.push_back(layer_case(row, DType::f32, Precision::fast));
  }
  for (const DType type : kFloatTypes) {
    cases.push_back(merge_case(type));
    cases.push_back(append_case("prompt", 1, 2048, type));
    cases.push_back(append_case("step", 32, 1, type));
  }
}

void add_sweep_cases(std::vector<Case>& cases) {
  const auto add = [&](const std::string& sweep, Index value, const Setup& setup) {
    cases.push_back(attention_case("sweep/" + sweep + "/" + std::to_string(value), setup));
  };
  for (const Index length : {63,  64,  65,  96,  127,  128,  129,  197,  255,  256,  257, 384,
                             511, 512, 513, 777, 1023, 1024, 1025, 2047, 2048, 2049, 4096}) {
    Setup setup{.batch = std::max<Index>(2048 / length, 1), .heads = 8, .q_len = length};
    add("length", length, setup);
    setup.options.causal = true;
    add("causal-length", length, setup);
  }
  for (const Index dim : {31,  32,  33,  40,  48,  63,  64,  65,  72,  80,  96,  112,  127, 128,
                          129, 160, 192, 255, 256, 257, 384, 511, 512, 513, 768, 1023, 1024}) {
    Setup setup{.heads = 8, .q_len = 768, .dim = dim};
    add("dim", dim, setup);
    setup.layout = Layout::tokens_first;
    add("tokens-first-dim", dim, setup);
    add("decode-dim", dim, {.heads = 16, .kv_heads = 4, .kv_len = 4096, .dim = dim});
  }
  for (Index queries = 1; queries <= 32; ++queries) {
    Setup setup{.heads = 8, .q_len = queries, .kv_len = 4096, .dim = 128};
    add("queries", queries, setup);
    setup.heads = 32;
    for (const DType type : {DType::f32, DType::bf16}) {
      setup.type = setup.kv_type = type;
      setup.layout = Layout::heads_first;
      add("grouped-queries", queries, setup);
      setup.layout = Layout::tokens_first;
      add("tokens-first-queries", queries, setup);
    }
  }
}

}  // namespace attnkit::bench
