// Attention as oneDNN expresses it: every score is computed, and one additive bias carries masks,
// causality, windows and ALiBi. A sink is one more key, of zeros, with its logit in the bias.
#include <algorithm>
#include <bit>
#include <limits>
#include <vector>

#include "core/layout.h"
#include "onednn/operations.h"
#include "onednn/tensors.h"

namespace attnkit::onednn {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

// The scores that the primitives hold at once, few enough to stay in the last cache.
constexpr Index kBlockScores = Index{1} << 21;
// Graph SDPA holds all of a head's scores on each thread, and the bias of the whole call.
constexpr Index kMaxGraphScores = Index{1} << 24;

// [batch, heads, ...] as [batch, kv_heads, group, ...]
template <class Void>
BasicView<Void> grouped(const BasicView<Void>& view, Index group) {
  BasicView<Void> result = with_axis(view, 2, group);
  result.shape[1] /= group;
  result.strides[2] = view.strides[1];
  result.strides[1] *= group;
  return result;
}

bool has_bias(const AttentionProblem& problem) {
  return problem.mask || problem.windowed() || !problem.alibi_slopes.empty() ||
         !problem.sinks.empty();
}

bool mask_varies(const AttentionProblem& problem, int axis) {
  return problem.mask && problem.mask->shape[axis] > 1 && problem.mask->strides[axis] != 0;
}

bool bias_varies_by_head(const AttentionProblem& problem) {
  return mask_varies(problem, 1) || !problem.alibi_slopes.empty() || !problem.sinks.empty();
}

// How many of a run of queries need a row of bias of their own.
Index bias_rows(const AttentionProblem& problem, Index queries) {
  const bool varies =
      mask_varies(problem, 2) || problem.windowed() || !problem.alibi_slopes.empty();
  return varies ? queries : 1;
}

Index key_count(const AttentionProblem& problem, const Sequence& sequence) {
  return sequence.kv_len + (problem.sinks.empty() ? 0 : 1);
}

void fill_bias_row(const AttentionProblem& problem, Index b, Index head, Index query, float* row) {
  const Sequence sequence = problem.sequence(b);
  const Range visible = problem.visible_keys(sequence, query);
  std::fill_n(row, sequence.kv_len, kHidden);
  if (!problem.sinks.empty()) row[sequence.kv_len] = problem.sinks[head];
  if (visible.empty()) return;
  std::fill(row + visible.begin, row + visible.end, 0.0F);
  if (!problem.mask && problem.alibi_slopes.empty()) return;
  const float slope = problem.alibi_slopes.empty() ? 0 : problem.alibi_slopes[head];
  for (Index key = visible.begin; key < visible.end; ++key) {
    const auto distance = static_cast<float>(std::abs(query + sequence.offset - key));
    row[key] = problem.mask_value(b, head, query, key) - slope * distance;
  }
}

// `bias` is [sequences, kv_heads, group, queries, keys], and starts at the given ones.
void fill_bias(const AttentionProblem& problem, Index first_b, Index first_kv_head,
               Index first_query, const MutableView& bias) {
  const Index queries = bias.shape[3];
  const Index heads = bias.shape[1] * bias.shape[2];
  const Index rows = row_count(bias);
#pragma omp parallel for if (rows > 16)
  for (Index row = 0; row < rows; ++row) {
    fill_bias_row(problem, first_b + row / queries / heads,
                  first_kv_head * problem.group() + row / queries % heads,
                  first_query + row % queries, reinterpret_cast<float*>(row_address(bias, row)));
  }
}

enum class EmptyRows : std::uint8_t { nan, zero };

void run_primitives(Runtime& runtime, const AttentionBlock& block, float softcap,
                    EmptyRows empty_rows) {
  Scratch scratch(runtime);
  Dims shape = block.q.shape;
  shape[-1] = block.k.shape[-2];
  const MutableView scores = scratch.tensor(DType::f32, shape);
  // The bias goes in through beta: as a broadcast post-op it makes oneDNN take its scalar code.
  if (block.bias) copy(repeated(*block.bias, shape), scores);
  matmul(runtime, {block.q, block.k.transposed(), scores, block.scale, block.bias ? 1.0F : 0.0F},
         {.softcap = softcap});
  (empty_rows == EmptyRows::zero ? softmax : bare_softmax)(runtime, {scores, scores});
  matmul(runtime, {.a = scores, .b = block.v, .out = block.out});
}

// The keys or values of one sequence and some heads, with the sink's row if there is one.
View keys_of(Scratch& scratch, const AttentionProblem& problem, const View& all, Index b,
             Range kv_heads) {
  const Sequence sequence = problem.sequence(b);
  const View keys = sliced(sliced(sliced(grouped(all, 1), 0, {b, b + 1}), 1, kv_heads), 3,
                           {sequence.kv_begin, sequence.kv_begin + sequence.kv_len});
  if (problem.sinks.empty()) return keys;
  Dims shape = keys.shape;
  ++shape[3];
  const MutableView extended = scratch.tensor(DType::f32, shape);
  copy(zeros(shape), extended);
  copy(keys, sliced(extended, 3, {0, sequence.kv_len}));
  return extended;
}

template <class Void>
BasicView<Void> queries_of(const AttentionProblem& problem, const BasicView<Void>& all, Index b,
                           Range kv_heads, Range queries) {
  const Index first = problem.sequence(b).q_begin;
  return sliced(sliced(sliced(grouped(all, problem.group()), 0, {b, b + 1}), 1, kv_heads), 3,
                {first + queries.begin, first + queries.end});
}

void attend_in_blocks(Runtime& runtime, const AttentionProblem& problem, Index b) {
  const Sequence sequence = problem.sequence(b);
  if (sequence.q_len == 0) return;
  if (sequence.kv_len == 0) {
    const MutableView out =
        queries_of(problem, problem.out, b, {0, problem.kv_heads()}, {0, sequence.q_len});
    return copy(zeros(out.shape), out);
  }
  const Index keys = key_count(problem, sequence);
  const Index fitting = kBlockScores / (problem.group() * keys);
  const Index query_step = std::clamp<Index>(fitting, 1, sequence.q_len);
  const Index head_step = std::clamp<Index>(fitting / query_step, 1, problem.kv_heads());
  const bool by_head = bias_varies_by_head(problem);

  for (Index query_piece = 0; query_piece * query_step < sequence.q_len; ++query_piece) {
    const Range queries = piece(query_piece, query_step, sequence.q_len);
    Scratch bias_scratch(runtime);
    const MutableView all_bias =
        bias_scratch.tensor(DType::f32, {1, by_head ? head_step : 1, by_head ? problem.group() : 1,
                                         bias_rows(problem, queries.size()), keys});
    for (Index head_piece = 0; head_piece * head_step < problem.kv_heads(); ++head_piece) {
      const Range heads = piece(head_piece, head_step, problem.kv_heads());
      Scratch scratch(runtime);
      AttentionBlock block{.q = queries_of(problem, problem.q, b, heads, queries),
                           .k = keys_of(scratch, problem, problem.k, b, heads),
                           .v = keys_of(scratch, problem, problem.v, b, heads),
                           .out = queries_of(problem, problem.out, b, heads, queries),
                           .scale = problem.scale};
      if (has_bias(problem)) {
        const MutableView bias = sliced(all_bias, 1, {0, by_head ? heads.size() : 1});
        if (by_head || head_piece == 0) fill_bias(problem, b, heads.begin, queries.begin, bias);
        block.bias = bias;
      }
      run_primitives(runtime, block, problem.softcap, EmptyRows::nan);
    }
  }
}

// The bias of the whole call, for sequences that are all alike.
Dims whole_bias_shape(const AttentionProblem& problem) {
  const bool by_sequence =
      mask_varies(problem, 0) || std::holds_alternative<std::span<const Index>>(problem.align);
  const bool by_head = bias_varies_by_head(problem);
  return {by_sequence ? problem.batch() : 1, by_head ? problem.kv_heads() : 1,
          by_head ? problem.group() : 1, bias_rows(problem, problem.q.shape[2]),
          problem.k.shape[2]};
}

// Why Graph SDPA cannot take the call; empty if it can.
std::string_view graph_obstacle(const AttentionProblem& problem) {
  if (!problem.q_starts.empty() || !problem.kv_lens.empty())
    return "sequences of their own lengths";
  if (problem.softcap != 0 || !problem.sinks.empty()) return "softcap or sinks";
  if (problem.dim() == 0 || problem.k.shape[2] == 0) return "empty keys";
  const bool too_large =
      problem.q.shape[2] * problem.k.shape[2] > kMaxGraphScores ||
      (has_bias(problem) && element_count(whole_bias_shape(problem)) > kMaxGraphScores);
  return too_large ? "more than 2^24 scores a head, or in a mask" : "";
}

// Graph SDPA gives each thread whole heads if there are enough, and else runs unfused. For a few
// queries, its copies of K and V cost more than that gains.
bool graph_is_faster(const AttentionProblem& problem, int threads) {
  return problem.batch() * problem.heads() > Index{2} * threads && problem.q.shape[2] >= 32;
}

void attend_by_graph(Runtime& runtime, const AttentionProblem& problem) {
  Scratch scratch(runtime);
  AttentionBlock block{grouped(problem.q, problem.group()), grouped(problem.k, 1),
                       grouped(problem.v, 1), grouped(problem.out, problem.group()), problem.scale};
  if (has_bias(problem)) {
    const MutableView bias = scratch.tensor(DType::f32, whole_bias_shape(problem));
    fill_bias(problem, 0, 0, 0, bias);
    block.bias = bias;
  }
  graph_sdpa(runtime, block);
}

// Computes a row again from its visible keys alone, so that hidden ones cannot have spoiled it.
void redo_row(Runtime& runtime, const AttentionProblem& problem, Index b, Index head, Index query) {
  const Sequence sequence = problem.sequence(b);
  std::vector<float> bias(key_count(problem, sequence));
  fill_bias_row(problem, b, head, query, bias.data());
  std::vector<Index> visible;
  for (Index key = 0; key < std::ssize(bias); ++key) {
    if (bias[key] != kHidden) visible.push_back(key);
  }
  // Hidden keys of zeros round the count up, so that few sizes need compiling.
  const auto count = static_cast<Index>(std::bit_ceil(visible.size()));
  std::vector<float> visible_bias(count, kHidden);
  std::ranges::transform(visible, visible_bias.begin(), [&](Index key) { return bias[key]; });

  Scratch scratch(runtime);
  const Range kv_head{head / problem.group(), head / problem.group() + 1};
  const auto gather = [&](const View& all) {
    const View keys = keys_of(scratch, problem, all, b, kv_head);
    const MutableView kept = scratch.tensor(DType::f32, {1, 1, 1, count, all.shape[3]});
    copy(zeros(kept.shape), kept);
    for (Index at = 0; at < std::ssize(visible); ++at) {
      copy(sliced(keys, 3, {visible[at], visible[at] + 1}), sliced(kept, 3, {at, at + 1}));
    }
    return kept;
  };
  const auto row_of = [&](const auto& all) {
    const Index member = head % problem.group();
    return sliced(queries_of(problem, all, b, kv_head, {query, query + 1}), 2,
                  {member, member + 1});
  };
  const MutableView out = row_of(problem.out);
  if (visible.empty() || visible[0] == sequence.kv_len) return copy(zeros(out.shape), out);
  run_primitives(runtime,
                 {row_of(problem.q), gather(problem.k), gather(problem.v), out, problem.scale,
                  View(visible_bias.data(), {1, 1, 1, 1, count})},
                 problem.softcap, EmptyRows::zero);
}

void redo_non_finite_rows(Runtime& runtime, const AttentionProblem& problem, Index b) {
  const Sequence sequence = problem.sequence(b);
  const View out =
      queries_of(problem, problem.out, b, {0, problem.kv_heads()}, {0, sequence.q_len});
  const View joined = with_joined_rows(out);
  const Index rows = row_count(out);
  Scratch scratch(runtime);
  auto* finite = static_cast<bool*>(scratch.bytes(rows));
#pragma omp parallel for if (rows > 256)
  for (Index row = 0; row < rows; ++row) finite[row] = is_finite_row(joined, row);
  for (Index row = 0; row < rows; ++row) {
    if (!finite[row]) redo_row(runtime, problem, b, row / sequence.q_len, row % sequence.q_len);
  }
}

}  // namespace

void require_expressible(const AttentionProblem& problem, OneDnnAttention path) {
  if (problem.paged()) fail(ErrorCode::unsupported, "oneDNN has no attention over paged keys");
  if (problem.lse) fail(ErrorCode::unsupported, "the oneDNN backend does not return the LSE");
  // Packed sequences repeat one tensor along the batch axis.
  const int shared = problem.q_starts.empty() ? 0 : 1;
  require_small({without_repeats(problem.q, shared), without_repeats(problem.k, shared),
                 without_repeats(problem.v, shared), without_repeats(problem.out, shared)});
  if (path == OneDnnAttention::graph && !graph_obstacle(problem).empty()) {
    fail(ErrorCode::unsupported, "oneDNN's Graph SDPA is not used for ", graph_obstacle(problem));
  }
}

void attention(Runtime& runtime, const AttentionProblem& problem, OneDnnAttention path) {
  require_expressible(problem, path);
  const bool by_graph =
      path == OneDnnAttention::by_shape
          ? graph_obstacle(problem).empty() && graph_is_faster(problem, runtime.threads())
          : path == OneDnnAttention::graph;
  if (by_graph) attend_by_graph(runtime, problem);
  for (Index b = 0; b < problem.batch(); ++b) {
    if (!by_graph) attend_in_blocks(runtime, problem, b);
    redo_non_finite_rows(runtime, problem, b);
  }
}

}  // namespace attnkit::onednn
