#include "ops/score_options.h"

#include "ops/interleaving.h"
#include "ops/query_rows.h"

namespace attnkit {

ScoreOptions::ScoreOptions(Arena& arena, const AttentionSetup& setup)
    : problem_(setup.problem), kernels_(setup.kernels) {
  const Index width = kernels_.panel_width;
  const Index keys = setup.plan.longest_block();
  mask_rows_ = arena.take<const std::byte*>(width);
  bias_ = take_matrix(arena, width, keys, width);
  bias_panel_ = {arena.take<float>(keys * width), width};
  visible_ = {arena.take<float>(2 * width), width};
}

Rows ScoreOptions::mask_row(const AttentionTask& task, Index head, Index query, Range keys) const {
  if (!problem_.mask) return {};
  const View& mask = *problem_.mask;
  const Rows row = {mask.dtype, 1, mask.shape[3], mask.strides[3],
                    AttentionProblem::row_of(mask, task.batch, head, query)};
  return row.columns(keys);
}

Visibility ScoreOptions::visibility(const AttentionTask& task, Range rows, const KeyRanges& ranges,
                                    Range block) const {
  Range keys = intersection(ranges.any, block);
  if (problem_.mask && !keys.empty()) {
    const View& view = *problem_.mask;
    Rows mask = {.type = view.dtype, .step = view.strides[3], .table = mask_rows_};
    for_each_row(problem_, task, rows, [&](Index /*i*/, Index head, Index query) {
      const std::byte* row = AttentionProblem::row_of(view, task.batch, head, query);
      const bool repeated = mask.count > 0 && mask_rows_[mask.count - 1] == row;
      if (!repeated) mask_rows_[mask.count++] = row;
    });
    const MaskSummary summary = kernels_.summarise_mask(mask.columns(keys));
    keys = {keys.begin + summary.visible.begin, keys.begin + summary.visible.end};
    if (!summary.plain) return {keys, {}};
  }
  return {keys, intersection(ranges.all, keys)};
}

void ScoreOptions::hide_keys(const AttentionTask& task, const Scores& scores, Range keys) const {
  const auto place_of = [&](Index key) {
    return static_cast<float>(std::clamp(key, keys.begin, keys.end) - keys.begin);
  };
  const Index width = kernels_.panel_width;
  std::fill_n(visible_.data, 2 * width, 0.0F);
  for_each_row(problem_, task, scores.rows, [&](Index i, Index /*head*/, Index query) {
    const Range visible = problem_.visible_keys(task.sequence, query);
    visible_[0][i] = place_of(visible.begin);
    visible_[1][i] = place_of(visible.end);
  });
  kernels_.hide_keys(visible_[0], visible_[1], keys.size(),
                     scores.values[keys.begin - scores.keys.begin]);
}

void ScoreOptions::add_bias(const AttentionTask& task, const Scores& scores, Range keys) const {
  if (keys.empty()) return;
  if (scores.wide && !problem_.mask && problem_.alibi_slopes.empty()) {
    return hide_keys(task, scores, keys);
  }
  for_each_row(problem_, task, scores.rows, [&](Index i, Index head, Index query) {
    const Range visible = problem_.visible_keys(task.sequence, query);
    kernels_.build_bias(
        {.visible = {visible.begin - keys.begin, visible.end - keys.begin},
         .mask = mask_row(task, head, query, keys),
         .alibi_slope = problem_.alibi_slopes.empty() ? 0 : problem_.alibi_slopes[head],
         .position = query + task.sequence.offset - keys.begin},
        keys.size(), bias_[i]);
    if (scores.wide) return;
    float* const interleaved = bias_panel_.data;
    Interleaving(keys.size(), kStreams).for_each([&](Index place, Index key) {
      interleaved[place] = bias_[i][key];
    });
    kernels_.add_bias(interleaved, keys.size(), scores.values[i]);
  });
  if (!scores.wide) return;
  const Index width = kernels_.panel_width;
  kernels_.transpose(bias_.rows(scores.rows.size(), keys.size()), width, bias_panel_);
  kernels_.add_bias(bias_panel_.data, keys.size() * width,
                    scores.values[keys.begin - scores.keys.begin]);
}

void ScoreOptions::apply(const AttentionTask& task, const Scores& scores, Range open) const {
  const Range keys = scores.keys;
  if (problem_.softcap != 0) {
    const Index count = keys.size() * (scores.wide ? kernels_.panel_width : 1);
    for (Index row = 0; row < (scores.wide ? 1 : scores.rows.size()); ++row) {
      kernels_.softcap(scores.values[row], count, problem_.softcap);
    }
  }
  if (!problem_.alibi_slopes.empty()) open = {};
  if (open == keys) return;
  if (open.empty() || !scores.wide) return add_bias(task, scores, keys);
  add_bias(task, scores, {keys.begin, open.begin});
  add_bias(task, scores, {open.end, keys.end});
}

}  // namespace attnkit
