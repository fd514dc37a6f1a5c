// What the options do to one panel's scores against one block of keys: which keys it needs at all,
// and what is added to their scores.
#pragma once

#include "core/buffer.h"
#include "ops/key_block.h"

namespace attnkit {

// A panel's scores. Wide ones are [key][lane] and thin ones [row][interleaved key].
struct Scores {
  Matrix values;
  Range rows;
  Range keys;
  bool wide;

  float* wide_from(Index key) const { return values[key - keys.begin]; }
};

struct Visibility {
  Range keys;      // outside these, every key is hidden from every row
  Range in_reach;  // inside these, lengths and positions hide none
  Range unmasked;  // and inside these, the mask hides none and adds nothing

  Range open() const { return intersection(in_reach, unmasked); }
};

class ScoreOptions {
 public:
  ScoreOptions(Arena& arena, const AttentionSetup& setup);

  // Narrows `ranges` to `block` and to what the mask leaves.
  Visibility visibility(const AttentionTask& task, Range rows, const KeyRanges& ranges,
                        Range block) const;

  bool changes_scores(Range keys, Range open) const {
    return open != keys || problem_.softcap != 0 || !problem_.alibi_slopes.empty();
  }
  void apply(const AttentionTask& task, const Scores& scores, const Visibility& visibility) const;

 private:
  Rows mask_rows(const AttentionTask& task, Range rows) const;  // or none
  Rows distinct_mask_rows(const AttentionTask& task, Range rows) const;
  // These three are for some of a wide panel's keys.
  void add_alibi(const AttentionTask& task, const Scores& scores, Range keys) const;
  void add_mask(const AttentionTask& task, const Scores& scores, Range keys) const;
  void hide_keys(const AttentionTask& task, const Scores& scores, Range keys) const;
  // All three in one.
  void bias_thin(const AttentionTask& task, const Scores& scores) const;

  const AttentionProblem& problem_;
  const KernelSet& kernels_;
  bool has_one_mask_row_;  // for all the rows of a KV head
  const std::byte** mask_rows_;
  Matrix bias_rows_;    // a thin row's, in order and interleaved
  Matrix bias_panel_;   // [key][lane]
  Matrix lane_values_;  // two for each lane
};

}  // namespace attnkit
