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
};

struct Visibility {
  Range keys;  // outside these, every key is hidden from every row
  Range open;  // inside these, no key is hidden and the mask adds nothing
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
  void apply(const AttentionTask& task, const Scores& scores, Range open) const;

 private:
  Rows mask_row(const AttentionTask& task, Index head, Index query, Range keys) const;
  // What add_bias comes to in a wide panel, if only lengths and positions hide keys.
  void hide_keys(const AttentionTask& task, const Scores& scores, Range keys) const;
  void add_bias(const AttentionTask& task, const Scores& scores, Range keys) const;

  const AttentionProblem& problem_;
  const KernelSet& kernels_;
  const std::byte** mask_rows_;
  Matrix bias_;        // [row][key]
  Matrix bias_panel_;  // [key][lane]
  Matrix visible_;     // [begin, end][lane]
};

}  // namespace attnkit
