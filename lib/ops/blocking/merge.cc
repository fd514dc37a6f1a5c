#include "ops/blocking/merge.h"

#include <algorithm>

namespace attnkit {
namespace {

Index rows_with(Index elements, Index length) {
  return std::clamp<Index>(elements / std::max<Index>(length, 1), 1, kMostMergedRows);
}

}  // namespace

Index rows_merged_together(Index length) { return rows_with(4096, length); }

MergePlan plan_merge(const MergeShape& shape, const Machine& machine) {
  const double rows = product_of(shape.rows, shape.parts + 1);
  const int workers =
      workers_for(kWorkPerLoad * rows * product_of(1, shape.length + 32), machine.threads);
  const Index task_rows = std::min<Index>(ceil_div(shape.rows, workers), 256);
  // Memory is quickest if the parts take short turns. Long rows are streams as they are.
  const bool from_memory = rows * product_of(shape.length, size_of(shape.type)) >
                           static_cast<double>(machine.caches.last_level) / 2;
  const bool prefetches = from_memory && shape.length <= 512;
  return {.schedule = {ceil_div(shape.rows, task_rows), workers},
          .task_rows = task_rows,
          .rows = prefetches ? rows_with(512, shape.length) : rows_merged_together(shape.length),
          .prefetches = prefetches};
}

}  // namespace attnkit
