#pragma once

#include <optional>

#include "core/backend.h"
#include "ops/gemm.h"

namespace attnkit {

// One Linear for all the projections, then attention on its output.
//
// A single head needs only two projections. Its scores are (x·Wqᵀ + bq)·(x·Wkᵀ + bk)ᵀ, where bk
// adds the same amount to a whole row, which softmax ignores. What is left is (x·WqᵀWk + bq·Wk)·xᵀ:
// a folded query, with x itself as the keys.
class TiledSelfAttention final : public PackedSelfAttention {
 public:
  TiledSelfAttention(const BackendSetup& setup, const SelfAttentionWeights& weights, Index heads);
  void run(const SelfAttentionProblem& problem) const override;

 private:
  BackendSetup setup_;
  bool native_bf16_;
  TiledLinear query_key_value_;
  std::optional<TiledLinear> folded_query_value_;
};

}  // namespace attnkit
