// An attention call as a numbered list of tasks.
#pragma once

#include <span>

#include "core/buffer.h"
#include "core/problems.h"
#include "ops/blocking/attention.h"

namespace attnkit {

inline Index bytes_between_heads(const View& view) { return view.strides[1] * size_of(view.dtype); }

// Some rows of one KV head of one sequence, against some of its keys. Row r is query r / group of
// the group's head r % group. A task with no wide rows may do the same for the next few KV heads.
struct AttentionTask {
  Index batch = 0;
  Sequence sequence;
  SequenceBlocking blocking;
  Index kv_head = 0;
  Index kv_heads = 1;
  Range rows;
  Range keys;
  // If the keys are split, the partial result of row r in split s has the number
  // first_partial + r * blocking.splits + s.
  Index split = 0;
  Index first_partial = 0;

  AttentionTask one_head(Index index, Index group) const {
    AttentionTask task = *this;
    task.kv_head += index;
    task.kv_heads = 1;
    task.first_partial += index * blocking.splits * sequence.q_len * group;
    return task;
  }

  // Blocks lie at multiples of their size, wherever the task's keys begin. There is always one.
  Range blocks() const {
    if (keys.empty()) return {0, 1};
    return {keys.begin / blocking.key_block, ceil_div(keys.end, blocking.key_block)};
  }
  Range whole_block(Index block) const { return piece(block, blocking.key_block, sequence.kv_len); }
  Range needed_keys(Index block) const {
    if (keys.empty()) return {};
    return intersection(whole_block(block), {round_down(keys.begin, kDepthUnit), keys.end});
  }
};

// The keys that length, causality and window leave to some rows of a KV head.
struct KeyRanges {
  Range any;  // to at least one of them
  Range all;  // to every one
};
KeyRanges keys_of(const AttentionProblem& problem, const Sequence& sequence, Range rows);

class AttentionPlan {
 public:
  // What all of a sequence's tasks share.
  struct Entry {
    Sequence sequence;
    SequenceBlocking blocking;
    Index head_blocks = 0;
    Index row_blocks = 0;
    Index first_task = 0;
    Index first_partial = 0;
  };

  // `entries` has room for one for each sequence.
  AttentionPlan(const AttentionProblem& problem, const Machine& machine, Entry* entries);

  const Machine& machine() const { return machine_; }
  Schedule schedule() const { return schedule_; }
  AttentionTask task(Index index) const;
  // A whole KV head, for merging its splits.
  AttentionTask head(Index batch, Index kv_head) const;

  Index partials() const { return partials_; }
  // The most that any one task needs.
  Index most_panels() const { return most_panels_; }
  Index most_heads() const { return most_heads_; }
  Index most_thin_rows() const { return most_thin_rows_; }  // of one head
  Index longest_block() const { return longest_block_; }
  bool any_wide() const { return any_wide_; }
  bool from_memory() const { return from_memory_; }  // keys and values outgrow the caches
  bool prefetches() const { return prefetches_; }    // for wide panels

 private:
  SequenceShape shape_of(const Sequence& sequence) const;
  Index heads_together(const SequenceBlocking& blocking) const {
    return blocking.wide_rows == 0 ? most_heads_ : 1;
  }
  void number_tasks();

  const AttentionProblem& problem_;
  Machine machine_;
  std::span<Entry> entries_;
  bool heads_adjoin_;  // the heads of a token, or of a page, lie side by side
  Schedule schedule_;
  Index partials_ = 0;
  Index most_panels_ = 1;
  Index most_heads_ = 1;
  Index most_thin_rows_ = 0;
  Index longest_block_ = 0;
  bool any_wide_ = false;
  bool from_memory_ = false;
  bool prefetches_ = false;
};

}  // namespace attnkit
