// The attention loop's step for thin panels.
#include <algorithm>

#include "ops/attention_loop.h"

namespace attnkit {

// Neighbours that need the same keys go together, so that those are read once.
void AttentionLoop::attend_thin(std::span<Panel> panels, const Upcoming& next_block) {
  for (Panel& panel : panels) {
    panel.visibility = options_.visibility(*panel.task, panel.rows, panel.keys, block_.range());
  }
  while (!panels.empty()) {
    const Range keys = panels.front().visibility.keys;
    const auto differs = [&](const Panel& panel) { return panel.visibility.keys != keys; };
    const std::size_t count = std::ranges::find_if(panels, differs) - panels.begin();
    if (!keys.empty()) sum_thin(panels.first(count), next_block);
    panels = panels.subspan(count);
  }
}

void AttentionLoop::sum_thin(std::span<Panel> panels, const Upcoming& next_block) {
  const Range keys = panels.front().visibility.keys;

  const AttentionTask* first_head = panels.front().task;
  ThinBlock block = block_.thin({first_head - heads_, panels.back().task - heads_ + 1}, keys,
                                task_.blocking, next_block);
  const std::span parts(thin_parts_, panels.size());
  block.keys.parts = block.values.parts = parts;

  Matrix next_scores = {scores_, scratch_stride(keys.size(), width_)};
  for (std::size_t i = 0; i < panels.size(); ++i) {
    Panel& panel = panels[i];
    pack_queries(panel);
    parts[i] = {.left = panel.queries.words,
                .rows = panel.rows.size(),
                .skip = block.skip + (panel.task - first_head) * bytes_between_heads(problem_.k),
                .length = setup_.thin_in_bf16 ? problem_.dim() / 2 : problem_.dim(),
                .sums = next_scores,
                .factor = problem_.scale};
    next_scores = next_scores.from(panel.rows.size(), 0);
  }
  (setup_.thin_in_bf16 ? kernels_.dot_bf16_pairs : kernels_.dot_rows)(block.keys);

  for (std::size_t i = 0; i < panels.size(); ++i) {
    Panel& panel = panels[i];
    const Matrix scores = parts[i].sums;
    options_.apply(*panel.task, {scores, panel.rows, keys, false}, panel.visibility);
    (setup_.thin_in_bf16 ? kernels_.weigh_rows_to_bf16 : kernels_.weigh_rows)(
        {scores.rows(panel.rows.size(), keys.size()), scores, panel.running});
    parts[i] = {.left = scores,
                .rows = panel.rows.size(),
                .skip = block.skip + (panel.task - first_head) * bytes_between_heads(problem_.v),
                .length = problem_.v_dim(),
                .sums = panel.sums,
                .carry = panel.has_sums ? panel.running.carry : nullptr};
    panel.has_sums = true;
  }
  (setup_.thin_in_bf16 ? kernels_.mix_bf16_pairs : kernels_.mix_rows)(block.values);
}

}  // namespace attnkit
