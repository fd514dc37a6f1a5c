// The blocks and tasks of attention.
#pragma once

#include "ops/blocking/machine.h"

namespace attnkit {

// One sequence's attention. A KV head's rows are its queries times the query heads that share it.
struct SequenceShape {
  Index kv_heads = 0;
  Index group = 0;
  Index q_len = 0;
  Index kv_len = 0;
  Range keys;  // that any query may see
  Index dim = 0;
  Index v_dim = 0;
  DType v_type = DType::f32;  // the caller's, so that a widened copy is summed in the same order
  // Fast arithmetic skips partly hidden blocks, so under a window it wants them short.
  bool short_blocks = false;
  bool f32_output = true;   // rounding to a shorter type hides the error of long sums
  bool triangular = false;  // see AttentionProblem

  Index rows() const { return q_len * group; }
};

// How a sequence's sums are ordered.
struct SequenceBlocking {
  Index wide_rows = 0;    // these run with queries across the lanes
  Index thin_rows = 0;    // and these, the rest, as thin products
  Index spare_lanes = 0;  // the first panel is short of so many rows, in place of the last
  Index key_block = 0;
  Index value_group = 0;          // the values that thin panels take together
  Index score_run = kDepthBlock;  // the terms of a wide panel's score that f32 sums at a time
  Index leading_keys = 0;         // the sequence's first keys, which take leading_run instead
  Index leading_run = 0;
  Index split_keys = 0;  // keys are split over tasks at multiples of this
  Index first_split = 0;
  Index splits = 1;
  bool fast_pays = false;  // there are rows and keys enough to repay packing for fast arithmetic
};

// So few thin rows wait for memory in any type.
inline constexpr Index kMemoryBoundRows = 2;

// The head sizes at which fast arithmetic pays and cannot overflow.
inline constexpr Range kFastDims = {32, 4097};

// The caches and the threads have no say in this.
SequenceBlocking block_sequence(const SequenceShape& shape, const Machine& machine);

double attention_work(const SequenceShape& shape);

struct AttentionLoad {
  Index panels = 0;   // in the whole call, counting each head and split
  Index tallest = 1;  // the most that one head has
  Index dim = 0;
  Index v_dim = 0;
  bool uneven = false;  // some rows see many more keys than others
  bool fast = false;    // keys cost several times as much to pack
};

Index most_panels_per_task(const AttentionLoad& load, int workers, const Machine& machine);

struct ThinLoad {
  Index tasks = 0;  // with one KV head each
  Index kv_heads = 0;
  Index head_bytes = 0;  // from one head to the next; 0 unless a token's heads lie side by side
  Index value_group = 0;
  Index rows = 0;  // of one head
  Index dim = 0;
  double keys = 0;  // of all the tasks
  Index longest_split = 0;
};

// For sequences that have no wide rows.
Index heads_per_task(const ThinLoad& load, int workers, const Machine& machine);

}  // namespace attnkit
