// How attention reads keys and values: what it packs and prefetches. None of this changes a sum.
#pragma once

#include "ops/blocking/attention.h"

namespace attnkit {

// Wide panels prefetch unless all of a call's tensors, of so many bytes, may be in L2 already.
constexpr bool wide_panels_prefetch(double bytes, const Machine& machine) {
  return bytes > static_cast<double>(machine.caches.l2);
}

// Which of a block's keys and values the wide panels of a task read where they lie.
Aliasing key_aliasing(const Rows& keys);
bool reads_values_in_place(const Rows& values, Index task_rows, const Machine& machine);

// What thin panels read of each token.
struct ThinSource {
  Index heads = 1;
  Index bytes = 0;       // from the start of the first head to the end of the last
  bool gapless = false;  // each token follows the last
  DType type = DType::f32;
  bool in_pairs = false;     // bf16 that is not widened
  bool from_memory = false;  // the call's keys and values are too many for the caches
};

// A lead is how many rows a product prefetches ahead of itself.
struct ThinReading {
  Index key_group = 0;
  Index value_group = 0;
  Index key_lead = 0;
  Index value_lead = 0;
};

ThinReading plan_reading(const ThinSource& source, const SequenceBlocking& blocking,
                         const Machine& machine);

}  // namespace attnkit
