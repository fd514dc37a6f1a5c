// The one attention loop: an online softmax over blocks of keys, for each panel of a task's rows.
//
// A wide panel has its queries across the lanes. It computes Sᵀ = K·Qᵀ and Oᵀ += Vᵀ·P on the GEMM
// tile, so maxima, sums and rescaling are all lane-wise. A thin panel has too few rows to fill the
// lanes, and computes S = Q·Kᵀ and O += P·V from K and V where they lie.
#pragma once

#include <span>

#include "ops/key_block.h"
#include "ops/merge.h"
#include "ops/score_options.h"

namespace attnkit {

// What tasks whose keys are split leave for merging, by the numbers that AttentionTask gives.
struct Partials {
  Partials(Arena& arena, const AttentionSetup& setup);

  Matrix values;
  Denominator* denominators;
};

class AttentionLoop {
 public:
  AttentionLoop(Arena& arena, const AttentionSetup& setup);

  // `following` is the task that this thread runs next, or an empty one.
  void run(const AttentionTask& task, const AttentionTask& following, const Partials& partials);

 private:
  struct Panel {
    const AttentionTask* task = nullptr;  // of one head
    Range rows;
    KeyRanges keys;
    Visibility visibility;  // in the current block
    bool wide = false;
    bool has_sums = false;
    Operand queries;  // each is packed on first use
    bool has_queries = false;
    Operand fast_queries;
    float fast_norm = -1;
    Matrix sums;  // wide: [v_dim][lane]; thin: [row][v_dim]
    Running running{};
  };

  struct PanelStorage {
    PanelStorage(Arena& arena, const AttentionSetup& setup);
    float* queries;
    float* fast_queries;
    float* sums;
    float* lane_values;
  };

  void start(const AttentionTask& task);
  void start_panel(const AttentionTask& head, Index first_row);
  bool sum_over_keys(const AttentionTask& task, bool screen, const Partials& partials);
  Upcoming upcoming_for(Index panel, Index block, const Upcoming& keys);
  const float* next_queries(const Panel& panel, Range depth) const;
  void score_wide(const Panel& panel, const Arithmetic& arithmetic, Range keys,
                  const Extremes& extremes, const Upcoming& upcoming);
  void attend_wide(Panel& panel, Index block, const Upcoming& upcoming);
  void attend_thin(std::span<Panel> panels, const Upcoming& next_block);
  const Arithmetic& arithmetic_for(Panel& panel, bool whole_block_is_open);
  void pack_queries(Panel& panel);
  void sum_thin(std::span<Panel> panels, const Upcoming& next_block);
  void add_visible_spoilt_values(const Panel& panel) const;
  bool came_out_finite(const Panel& panel) const;
  Matrix sums_by_row(const Panel& panel) const;
  void finish(const Panel& panel, const Partials& partials) const;

  const AttentionSetup& setup_;
  const AttentionProblem& problem_;
  const KernelSet& kernels_;
  Index width_;
  KeyBlock block_;
  ScoreOptions options_;
  AttentionTask task_;
  AttentionTask following_;
  AttentionTask* heads_;
  std::span<Panel> panels_;  // wide ones first
  Index wide_panels_ = 0;
  Index panel_bytes_;
  std::byte* panel_storage_;
  float* scores_;
  Extremes extremes_;  // of a wide panel's scores
  Operand weights_;    // the scores again, packed, where the arithmetic is not f32
  Matrix finished_;    // one panel's sums as [row][v_dim]
  ThinPart* thin_parts_;
  float* factors_;
  const std::byte** input_rows_;
  std::byte** output_rows_;
  const std::byte** upcoming_rows_;
};

// Writes one row's LSE, if the call wants it.
void store_lse(const AttentionProblem& problem, const AttentionTask& task, Index head, Index query,
               Denominator denominator);

}  // namespace attnkit
