// The attention loop's step for a wide panel.
#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/attention_loop.h"
#include "ops/query_rows.h"

namespace attnkit {
namespace {

// Fast arithmetic takes a block only while its typical error in a score stays below this.
constexpr float kFastScoreError = 1.2e-3F;
// Outside these norms, the values' squares leave the range of f32.
constexpr float kFastLeastNorm = 1e-14F;

}  // namespace

// A panel's share of the next block's keys, and the queries and outputs that are about to be
// touched.
Upcoming AttentionLoop::upcoming_for(Index panel, Index block, const Upcoming& keys) {
  if (!setup_.plan.prefetches()) return {};
  const Upcoming share = keys.share(panel, wide_panels_);
  Upcoming all = {upcoming_rows_, 0, share.bytes};
  const auto add = [&](const AttentionTask& task, Range rows, const View& view) {
    const std::byte** const table = upcoming_rows_ + all.count;
    all.count += query_rows(problem_, task, rows, view, table).upcoming(table).count;
    all.bytes = std::max(all.bytes, view.shape[3] * size_of(view.dtype));
  };
  const Range blocks = task_.blocks();
  if (panel + 1 < std::ssize(panels_)) {
    if (block == blocks.begin) add(task_, panels_[panel + 1].rows, problem_.q);
  } else if (const Range rows = following_.rows; block + 1 == blocks.end) {
    add(following_, intersection({rows.begin, rows.begin + width_}, rows), problem_.q);
  }
  if (block + 1 == blocks.end) add(task_, panels_[panel].rows, problem_.out);
  std::copy_n(share.rows, share.count, upcoming_rows_ + all.count);
  all.count += share.count;
  return all;
}

// A block's values share their scales, so the fast arithmetic is only for blocks with no hidden
// key.
const Arithmetic& AttentionLoop::arithmetic_for(Panel& panel, bool whole_block_is_open) {
  if (setup_.fast == nullptr || !task_.blocking.fast_pays || !whole_block_is_open) {
    return setup_.exact;
  }
  const Arithmetic& fast = *setup_.fast;
  if (panel.fast_norm < 0) {
    panel.fast_norm =
        fast.right.pack(query_rows(problem_, task_, panel.rows, problem_.q, input_rows_),
                        Depth::along_rows, problem_.scale, panel.fast_queries, block_.work());
  }
  const PackedBlock& block = block_.packed(fast);
  const bool safe = fast.error * panel.fast_norm * block.key_norm <= kFastScoreError &&
                    std::isfinite(block.value_norm) && block.value_norm >= kFastLeastNorm;
  return safe ? fast : setup_.exact;
}

// Heads wider than one block of depth push a task's queries out of L2, so those are prefetched.
const float* AttentionLoop::next_queries(const Panel& panel, Range depth) const {
  if (problem_.dim() <= kDepthBlock) return nullptr;
  if (depth.end < problem_.dim()) return panel.queries.words[setup_.exact.right.words(depth.end)];
  return panels_[(&panel - panels_.data() + 1) % wide_panels_].queries.words.data;
}

// Leaves the scores of `keys` in scores_. The tiles extend `extremes`, if given, to take them in.
void AttentionLoop::score_wide(const Panel& panel, const Arithmetic& arithmetic, Range keys,
                               const Extremes& extremes, const Upcoming& upcoming) {
  const bool exact = &arithmetic == &setup_.exact;
  const Operand& queries = exact ? panel.queries : panel.fast_queries;
  const Operand& packed_keys = block_.packed(arithmetic).keys;
  const auto score = [&](Range some, Index run, const Upcoming& meanwhile) {
    const Index first = some.begin - block_.range().begin;
    const Index parts = std::max<Index>(ceil_div(problem_.dim(), run), 1);
    for (Index part = 0; part < parts; ++part) {
      const Range depth = piece(part, run, problem_.dim());
      arithmetic.multiply(
          {.left = {arithmetic.left.left_from(packed_keys.words, first, depth.begin),
                    packed_keys.scales + first},
           .right = {queries.words.from(arithmetic.right.words(depth.begin), 0), queries.scales},
           .rows = some.size(),
           .depth = depth.size(),
           .sums = {scores_ + (some.begin - keys.begin) * width_, width_},
           .carry = part > 0 ? kOnes.data() : nullptr,
           .next_right = exact ? next_queries(panel, depth) : nullptr,
           .upcoming = meanwhile.share(part, 2 * parts),
           .extremes = part + 1 == parts ? extremes : Extremes{},
           .narrow = is_narrow(panel.rows.size(), width_)});
    }
  };
  if (&arithmetic != &kernels_.f32) return score(keys, kDepthBlock, upcoming);
  const SequenceBlocking& blocking = task_.blocking;
  const Index split = std::clamp(blocking.leading_keys, keys.begin, keys.end);
  if (split > keys.begin) score({keys.begin, split}, blocking.leading_run, {});
  score({split, keys.end}, blocking.score_run, upcoming);
}

void AttentionLoop::attend_wide(Panel& panel, Index block_number, const Upcoming& upcoming) {
  panel.visibility = options_.visibility(task_, panel.rows, panel.keys, block_.range());
  const Visibility& visibility = panel.visibility;
  if (visibility.keys.empty()) return;
  const Arithmetic& arithmetic =
      arithmetic_for(panel, visibility.open() == task_.whole_block(block_number));
  const bool exact = &arithmetic == &setup_.exact;
  if (exact) pack_queries(panel);
  const PackedBlock& block = block_.packed(arithmetic);
  const Format& left = arithmetic.left;
  const Index unit = std::max(left.unit_depth, left.unit_rows);  // keys serve as both
  const Range keys = {round_down(visibility.keys.begin, unit), visibility.keys.end};
  const Index skipped = keys.begin - block_.range().begin;
  const Matrix scores = {scores_, width_};

  // The tiles find the extremes for next to nothing, but only of scores as they leave them.
  const Extremes extremes =
      options_.changes_scores(keys, visibility.open()) ? Extremes{} : extremes_;
  if (extremes) {
    std::fill_n(extremes.least, width_, std::numeric_limits<float>::infinity());
    std::fill_n(extremes.greatest, width_, kLowest);
  }
  score_wide(panel, arithmetic, keys, extremes, upcoming);
  options_.apply(task_, {scores, panel.rows, keys, true}, visibility);
  const bool narrow = is_narrow(panel.rows.size(), width_);
  const Index lanes = narrow && arithmetic.has_narrow_tiles ? width_ / 2 : width_;
  (exact ? kernels_.weigh_panel
         : kernels_.weigh_panel_roughly)({scores_, keys.size(), lanes, panel.running, extremes});

  const bool in_f32 = &arithmetic == &kernels_.f32;
  if (!in_f32) {
    arithmetic.right.pack(scores.rows(keys.size(), width_), Depth::across_rows, 1, weights_,
                          block_.work());
  }
  const Matrix values = block.values_by_columns ? block.values.words.from(skipped, 0)
                                                : left.left_from(block.values.words, 0, skipped);
  arithmetic.multiply(
      {.left = {values, block.values.scales},
       .right = in_f32 ? Operand{scores} : weights_,
       .rows = problem_.v_dim(),
       .depth = keys.size(),
       .sums = panel.sums,
       .carry = panel.has_sums ? panel.running.carry : nullptr,
       .next_right = block.values_by_columns ? scores_ : nullptr,  // those tiles always fetch one
       .upcoming = upcoming.share(1, 2),
       .narrow = narrow,
       .left_by_columns = block.values_by_columns});
  panel.has_sums = true;
}

}  // namespace attnkit
