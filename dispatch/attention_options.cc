#include "dispatch/attention_options.h"

#include <cmath>

#include "dispatch/checks.h"

namespace attnkit {
namespace {

void check_count(std::string_view name, std::size_t count, Index needed, std::string_view each) {
  require(count == 0 || static_cast<Index>(count) == needed, name, " has ", count,
          " values but needs ", needed, ", one for each ", each);
}

Index window_side(std::string_view name, const std::optional<Index>& side) {
  if (!side) return AttentionProblem::kOpen;
  require(*side >= 0, "window's ", name, " is ", *side,
          " but must be 0 or more; leave a side unset to keep it open");
  return std::min(*side, AttentionProblem::kOpen);
}

void check_offset(Index offset) {
  require(-kMaxElements <= offset && offset <= kMaxElements, "align has the offset ", offset,
          ", which is past the limit of 2^48");
}

void apply_kv_lens(std::span<const Index> kv_lens, AttentionProblem& problem) {
  check_count("kv_lens", kv_lens.size(), problem.batch(), "sequence");
  for (Index b = 0; b < std::ssize(kv_lens); ++b) {
    Index room = problem.sequence(b).kv_len;
    if (problem.paged()) {
      const bool overflow = __builtin_mul_overflow(room, problem.table_width, &room);
      room = overflow ? kMaxElements : std::min(room, kMaxElements);
    }
    require(0 <= kv_lens[b] && kv_lens[b] <= room, "kv_lens[", b, "] is ", kv_lens[b],
            " but must be from 0 to ", room, ", the keys that there is room for");
  }
  problem.kv_lens = kv_lens;
}

void check_align_not_needed(const AttentionProblem& problem) {
  constexpr std::string_view kChoices =
      ": pass \"top_left\" (query 0 sits at key 0) or \"bottom_right\" (the last query sits at the "
      "last key, as with a KV cache)";
  require(problem.kv_lens.empty(),
          "align is needed with causal, window or ALiBi when kv_lens is given", kChoices);
  const Index distinct = problem.q_starts.empty() ? 1 : problem.batch();
  for (Index b = 0; b < distinct; ++b) {
    const Sequence sequence = problem.sequence(b);
    require(sequence.q_len == sequence.kv_len,
            "align is needed with causal, window or ALiBi when the lengths differ (",
            sequence.q_len, " queries, ", sequence.kv_len, " keys)", kChoices);
  }
}

void apply_align(const AttentionOptions& options, AttentionProblem& problem) {
  if (const auto* corner = std::get_if<Align>(&options.align)) {
    require(*corner <= Align::bottom_right, "align is neither top_left nor bottom_right");
  } else if (const auto* offset = std::get_if<Index>(&options.align)) {
    check_offset(*offset);
  } else if (const auto* offsets = std::get_if<std::span<const Index>>(&options.align)) {
    require(std::ssize(*offsets) == problem.batch(), "align has ", offsets->size(),
            " offsets but needs ", problem.batch(), ", one for each sequence");
    for (const Index each : *offsets) check_offset(each);
  } else if (options.causal || options.window.left || options.window.right ||
             !options.alibi_slopes.empty()) {
    check_align_not_needed(problem);
  }
  problem.align = options.align;
}

// [batch, heads, q_len, kv_len], with the longest lengths if they vary.
Dims score_shape(const AttentionProblem& problem) {
  Dims shape = {problem.batch(), problem.heads(), problem.q.shape[2], problem.k.shape[2]};
  if (problem.q_starts.empty()) return shape;
  shape[2] = shape[3] = 0;
  for (Index b = 0; b < problem.batch(); ++b) {
    shape[2] = std::max(shape[2], problem.q_starts[b + 1] - problem.q_starts[b]);
    shape[3] = std::max(shape[3], problem.kv_starts.empty()
                                      ? problem.kv_lens[b]
                                      : problem.kv_starts[b + 1] - problem.kv_starts[b]);
  }
  return shape;
}

}  // namespace

void apply_options(const AttentionOptions& options, AttentionProblem& problem) {
  const auto dim = static_cast<double>(std::max<Index>(problem.dim(), 1));
  problem.scale = options.scale.value_or(static_cast<float>(1 / std::sqrt(dim)));
  require(std::isfinite(problem.scale), "scale is ", problem.scale, " but must be finite");
  if (options.softcap) {
    problem.softcap = *options.softcap;
    require(std::isnormal(problem.softcap) && problem.softcap > 0, "softcap is ", problem.softcap,
            " but must be positive and finite");
  }

  check_count("alibi_slopes", options.alibi_slopes.size(), problem.heads(), "query head");
  for (const float slope : options.alibi_slopes) {
    require(std::isfinite(slope), "alibi_slopes holds ", slope, " but must be finite");
  }
  problem.alibi_slopes = options.alibi_slopes;
  check_count("sinks", options.sinks.size(), problem.heads(), "query head");
  problem.sinks = options.sinks;

  apply_kv_lens(options.kv_lens, problem);
  problem.left = window_side("left", options.window.left);
  problem.right = window_side("right", options.window.right);
  if (options.causal) problem.right = 0;
  apply_align(options, problem);

  if (options.mask) {
    check_view("mask", *options.mask);
    problem.mask = broadcast_to("mask", *options.mask, score_shape(problem));
  }
  require(options.precision <= Precision::fast, "precision is neither exact nor fast");
  problem.precision = options.precision;
}

void check_outputs(const MutableView& out, const std::optional<MutableView>& lse,
                   const Dims& lse_shape, const AttentionProblem& problem) {
  const auto check_inputs = [&](std::string_view name, const View& output) {
    const auto check_list = [&](std::string_view list_name, auto list) {
      if (!list.empty()) check_apart(name, output, list_name, bytes_of(list));
    };
    check_apart(name, output, "q", problem.q);
    check_apart(name, output, "k", problem.k);
    check_apart(name, output, "v", problem.v);
    if (problem.mask) check_apart(name, output, "mask", *problem.mask);
    check_list("q_starts", problem.q_starts);
    check_list("kv_starts", problem.kv_starts);
    check_list("kv_lens", problem.kv_lens);
    check_list("block_table", problem.block_table);
    check_list("alibi_slopes", problem.alibi_slopes);
    check_list("sinks", problem.sinks);
    if (const auto* offsets = std::get_if<std::span<const Index>>(&problem.align)) {
      check_list("align", *offsets);
    }
  };
  check_inputs("out", out);
  if (!lse) return;
  check_lse_type("lse", *lse);
  check_output("lse", *lse, lse_shape);
  check_inputs("lse", *lse);
  check_apart("lse", *lse, "out", out);
}

bool writes_anything(const AttentionProblem& problem) {
  const bool has_rows = problem.batch() > 0 && problem.heads() > 0 && problem.q.shape[2] > 0;
  return has_rows && (problem.v_dim() > 0 || problem.lse);
}

}  // namespace attnkit
