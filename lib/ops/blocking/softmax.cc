#include "ops/blocking/softmax.h"

#include <algorithm>

namespace attnkit {

SoftmaxPlan plan_softmax(const SoftmaxShape& shape, const Machine& machine) {
  const auto [matrices, rows, length, strided, plain, aligned] = shape;
  const double elements = product_of(matrices, rows, length);
  const int workers = workers_for(kWorkPerExp * elements, machine.threads);
  SoftmaxPlan plan;
  plan.prefetches = elements > static_cast<double>(machine.caches.l2);
  // The pipeline streams only rows of whole lines. The passes stream any, but only long ones gain.
  const bool past_caches = 8 * elements > static_cast<double>(machine.caches.last_level);
  plan.pipelined = plain && length <= (past_caches && !aligned ? 1024 : kSoftmaxChunk);
  plan.bypass_cache = past_caches && (plan.pipelined ? aligned : length >= 3072);
  if (!strided && length > kSoftmaxChunk && workers > 1 &&
      matrices * rows < kTasksPerWorker * workers) {
    plan.shares_rows = true;
    plan.schedule = {matrices * rows * ceil_div(length, kSoftmaxChunk), workers};
    return plan;
  }
  const Index tasks = ceil_div(workers > 1 ? 2 * kTasksPerWorker * workers : 1, matrices);
  // A lane for each row spares strided rows two transposes, and short ones their reductions.
  plan.across_lanes = rows >= kLeastLaneRows && (strided ? length <= kSoftmaxChunk : length < 16);
  if (plan.across_lanes) {
    const Index in_l2 = std::clamp<Index>(machine.caches.l2 / 16 / length, 64, 2048);
    plan.rows = even_size(rows, tasks, machine.panel_width);
    plan.group = std::min(plan.rows, round_up(in_l2, machine.panel_width));
  } else {
    // Strided rows share cache lines with their neighbours, so a line's worth go together.
    const Index in_l1 = std::clamp<Index>(machine.caches.l1 / 32 / length, 1, 16);
    plan.group = std::min(rows, strided ? 16 : in_l1);
    plan.rows = even_size(rows, tasks, plan.group);
  }
  plan.schedule = {matrices * ceil_div(rows, plan.rows), workers};
  return plan;
}

}  // namespace attnkit
