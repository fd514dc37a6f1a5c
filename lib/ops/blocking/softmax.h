// The blocks and tasks of softmax.
#pragma once

#include "ops/blocking/machine.h"

namespace attnkit {

// Longer rows are summed in chunks of this size.
inline constexpr Index kSoftmaxChunk = 4096;

// With fewer rows, a vector that takes one element of each is mostly empty.
inline constexpr Index kLeastLaneRows = 8;

struct SoftmaxShape {
  Index matrices = 1;
  Index rows = 0;
  Index length = 0;
  bool strided = false;  // rows lie side by side
  bool plain = false;    // the kernels' pipeline could take them
  bool aligned = false;  // each output row starts on a cache line
};

struct SoftmaxPlan {
  Schedule schedule{};
  bool shares_rows = false;  // few long rows: a task is one chunk of one row
  bool pipelined = false;
  bool across_lanes = false;  // each lane takes a row
  Index group = 1;            // rows that go through each pass together
  Index rows = 1;             // of one task
  bool prefetches = false;
  bool bypass_cache = false;
};

SoftmaxPlan plan_softmax(const SoftmaxShape& shape, const Machine& machine);

}  // namespace attnkit
