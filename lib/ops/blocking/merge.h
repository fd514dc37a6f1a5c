// The tasks of merging attention over parts of the keys. None of this changes a sum.
#pragma once

#include "ops/blocking/machine.h"

namespace attnkit {

struct MergeShape {
  Index rows = 0;
  Index length = 0;
  Index parts = 0;
  DType type = DType::f32;
};

inline constexpr Index kMostMergedRows = 32;

struct MergePlan {
  Schedule schedule;
  Index task_rows = 0;
  Index rows = 0;           // of those, as many as are merged together
  bool prefetches = false;  // the next so many
};

// As many as keep their sums in L1.
Index rows_merged_together(Index length);

MergePlan plan_merge(const MergeShape& shape, const Machine& machine);

}  // namespace attnkit
