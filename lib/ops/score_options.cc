#include "ops/score_options.h"

#include <algorithm>
#include <array>

#include "ops/interleaving.h"
#include "ops/query_rows.h"

namespace attnkit {
namespace {

std::array<Range, 2> outside(Range inner, Range all) {
  if (inner.empty()) return {all, {}};
  return {Range{all.begin, inner.begin}, {inner.end, all.end}};
}

}  // namespace

ScoreOptions::ScoreOptions(Arena& arena, const AttentionSetup& setup)
    : problem_(setup.problem),
      kernels_(setup.kernels),
      has_one_mask_row_(problem_.mask && problem_.mask->strides[2] == 0 &&
                        (problem_.mask->strides[1] == 0 || problem_.group() == 1)) {
  const Index width = kernels_.panel_width;
  const Index keys = setup.plan.longest_block();
  mask_rows_ = arena.take<const std::byte*>(width);
  bias_rows_ = take_matrix(arena, 2, keys, width);
  bias_panel_ = {arena.take<float>(keys * width), width};
  lane_values_ = {arena.take<float>(2 * width), width};
}

Rows ScoreOptions::mask_rows(const AttentionTask& task, Range rows) const {
  if (!problem_.mask) return {};
  const View& mask = *problem_.mask;
  for_each_row(problem_, task, rows, [&](Index i, Index head, Index query) {
    mask_rows_[i] = AttentionProblem::row_of(mask, task.batch, head, query);
  });
  return {mask.dtype, rows.size(), mask.shape[3], mask.strides[3], nullptr, 0, mask_rows_};
}

Rows ScoreOptions::distinct_mask_rows(const AttentionTask& task, Range rows) const {
  Rows mask = mask_rows(task, has_one_mask_row_ ? Range{rows.begin, rows.begin + 1} : rows);
  mask.count = std::unique(mask_rows_, mask_rows_ + mask.count) - mask_rows_;
  return mask;
}

Visibility ScoreOptions::visibility(const AttentionTask& task, Range rows, const KeyRanges& ranges,
                                    Range block) const {
  const Range keys = intersection(ranges.any, block);
  if (!problem_.mask || keys.empty()) return {keys, intersection(ranges.all, keys), keys};
  const MaskSummary summary = kernels_.summarise_mask(distinct_mask_rows(task, rows).columns(keys));
  const auto in_sequence = [&](Range part) {
    return Range{keys.begin + part.begin, keys.begin + part.end};
  };
  const Range visible = in_sequence(summary.visible);
  return {visible, intersection(ranges.all, visible), in_sequence(summary.plain)};
}

void ScoreOptions::add_alibi(const AttentionTask& task, const Scores& scores, Range keys) const {
  std::fill_n(lane_values_.data, 2 * lane_values_.stride, 0.0F);
  for_each_row(problem_, task, scores.rows, [&](Index i, Index head, Index query) {
    lane_values_[0][i] = problem_.alibi_slopes[head];
    lane_values_[1][i] = static_cast<float>(query + task.sequence.offset - keys.begin);
  });
  kernels_.add_alibi(lane_values_[0], lane_values_[1], keys.size(), scores.wide_from(keys.begin));
}

void ScoreOptions::add_mask(const AttentionTask& task, const Scores& scores, Range keys) const {
  if (keys.empty()) return;
  kernels_.transpose_mask(mask_rows(task, scores.rows).columns(keys), bias_panel_);
  kernels_.add_bias(bias_panel_.data, keys.size() * bias_panel_.stride,
                    scores.wide_from(keys.begin));
}

void ScoreOptions::hide_keys(const AttentionTask& task, const Scores& scores, Range keys) const {
  if (keys.empty()) return;
  const auto place_of = [&](Index key) {
    return static_cast<float>(std::clamp(key, keys.begin, keys.end) - keys.begin);
  };
  std::fill_n(lane_values_.data, 2 * lane_values_.stride, 0.0F);
  for_each_row(problem_, task, scores.rows, [&](Index i, Index /*head*/, Index query) {
    const Range visible = problem_.visible_keys(task.sequence, query);
    lane_values_[0][i] = place_of(visible.begin);
    lane_values_[1][i] = place_of(visible.end);
  });
  kernels_.hide_keys(lane_values_[0], lane_values_[1], keys.size(), scores.wide_from(keys.begin));
}

void ScoreOptions::bias_thin(const AttentionTask& task, const Scores& scores) const {
  const Range keys = scores.keys;
  const Rows mask = mask_rows(task, scores.rows).columns(keys);
  const bool heads_differ =
      !problem_.alibi_slopes.empty() || (problem_.mask && problem_.mask->strides[1] != 0);
  float* const in_order = bias_rows_[0];
  float* const interleaved = bias_rows_[1];
  Index built_query = -1;
  for_each_row(problem_, task, scores.rows, [&](Index i, Index head, Index query) {
    if (heads_differ || query != built_query) {
      const Range visible = problem_.visible_keys(task.sequence, query);
      kernels_.build_bias(
          {.visible = {visible.begin - keys.begin, visible.end - keys.begin},
           .mask = problem_.mask ? mask.slice({i, i + 1}) : Rows{},
           .alibi_slope = problem_.alibi_slopes.empty() ? 0 : problem_.alibi_slopes[head],
           .position = query + task.sequence.offset - keys.begin},
          keys.size(), in_order);
      Interleaving(keys.size(), kStreams).for_each([=](Index place, Index key) {
        interleaved[place] = in_order[key];
      });
      built_query = query;
    }
    kernels_.add_bias(interleaved, keys.size(), scores.values[i]);
  });
}

void ScoreOptions::apply(const AttentionTask& task, const Scores& scores,
                         const Visibility& visibility) const {
  const Range keys = scores.keys;
  if (problem_.softcap != 0) {
    const Index count = keys.size() * (scores.wide ? kernels_.panel_width : 1);
    for (Index row = 0; row < (scores.wide ? 1 : scores.rows.size()); ++row) {
      kernels_.softcap(scores.values[row], count, problem_.softcap);
    }
  }
  const bool alibi = !problem_.alibi_slopes.empty();
  if (!scores.wide) {
    if (alibi || visibility.open() != keys) bias_thin(task, scores);
    return;
  }
  if (alibi) add_alibi(task, scores, keys);
  if (problem_.mask) {
    for (const Range part : outside(visibility.unmasked, keys)) add_mask(task, scores, part);
  }
  for (const Range part : outside(visibility.in_reach, keys)) hide_keys(task, scores, part);
}

}  // namespace attnkit
