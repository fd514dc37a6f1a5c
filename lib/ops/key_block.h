// One block of a task's keys and values, in whichever forms its panels ask for. Contiguous, ragged
// and paged keys differ only in how the rows are found.
#pragma once

#include <array>

#include "core/buffer.h"
#include "core/kernel_set.h"
#include "ops/attention_plan.h"
#include "ops/blocking/attention_reading.h"
#include "ops/thin_order.h"

namespace attnkit {

// How one call multiplies.
struct AttentionSetup {
  const AttentionProblem& problem;
  const AttentionPlan& plan;
  const KernelSet& kernels;
  const Arithmetic& exact;
  const Arithmetic* fast;  // null unless it was asked for and would pay
  bool thin_in_bf16;       // thin panels use dot_bf16_pairs and mix_bf16_pairs
};

// Left operands for the two products of a wide panel. Either may be the caller's own rows.
struct PackedBlock {
  Operand keys;    // [key][dim]
  Operand values;  // [v_dim][key], unless it is by columns
  bool values_by_columns = false;
  Matrix key_storage;
  Matrix value_storage;
  float key_norm = 0;
  float value_norm = 0;
  bool ready = false;
};

// The two products of thin panels, but for their parts. Their rows are kStreams interleaved
// streams.
struct ThinBlock {
  ThinProduct keys;
  ThinProduct values;
  Index skip = 0;  // for every part to add to its own
};

class KeyBlock {
 public:
  KeyBlock(Arena& arena, const AttentionSetup& setup);

  // With `screen`, values that are not finite read as zero, and spoilt() tells which keys had any.
  void move_to(const AttentionTask& task, Range keys, bool screen);
  // The keys and then the values of another block.
  Upcoming upcoming(const AttentionTask& task, Range keys);

  Range range() const { return range_; }
  const Rows& unscreened_values() const { return located_.values; }
  bool spoilt(Index key) const { return spoilt_[key - range_.begin]; }

  const PackedBlock& packed(const Arithmetic& arithmetic);
  // The rows start at the first of `heads`, which are counted from the task's first.
  ThinBlock thin(Range heads, Range keys, const SequenceBlocking& blocking,
                 const Upcoming& next_block);
  float* work() const { return work_; }  // for packing any operand of this call

 private:
  // The block where it lies.
  struct Located {
    Index batch = -1;
    Index kv_head = 0;
    Rows keys{};
    Rows values{};
  };

  void locate_block(const AttentionTask& task, Range keys);
  Rows locate(const View& view, const AttentionTask& task, Range keys, int table) const;
  Rows widened(const Rows& rows, const Matrix& copy) const;
  ThinReading reading_of(Index heads, const SequenceBlocking& blocking) const;
  Upcoming first_keys(const AttentionTask& task, Range keys);
  void screen_values();

  const AttentionSetup& setup_;
  Range range_;
  Index task_rows_ = 0;
  Located located_;
  Rows keys_;  // the same, or copies
  Rows values_;
  std::array<const std::byte**, 4> tables_{};
  const std::byte** upcoming_;
  ThinOrder thin_order_;
  Matrix key_copy_;
  Matrix value_copy_;
  bool* spoilt_;
  float* work_;
  PackedBlock exact_;
  PackedBlock fast_;
};

}  // namespace attnkit
