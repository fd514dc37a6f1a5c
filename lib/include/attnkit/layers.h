// Layers that copy and pack their weights once. They are immutable: copies share the packed
// weights, and any number of threads may call one.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "attnkit/attention.h"
#include "attnkit/context.h"
#include "attnkit/view.h"

namespace attnkit {

class PackedLinear;
class PackedSelfAttention;

struct LinearWeights {
  View weight;                 // [out_features, in_features]
  std::optional<View> bias{};  // [out_features]
};

class Linear {
 public:
  Linear(const Context& context, const LinearWeights& weights);

  // out [..., out_features] = x [..., in_features] · weightᵀ + bias
  void operator()(const View& x, const MutableView& out) const;

  std::int64_t in_features() const { return in_features_; }
  std::int64_t out_features() const { return out_features_; }

 private:
  Context context_;
  std::shared_ptr<const PackedLinear> packed_;
  std::int64_t in_features_ = 0;
  std::int64_t out_features_ = 0;
};

// Each weight is [hidden, hidden].
struct SelfAttentionWeights {
  LinearWeights query;
  LinearWeights key;
  LinearWeights value;
};

// softmax(Q·Kᵀ / sqrt(hidden / heads))·V, where Q, K and V are projections of x.
class SelfAttention {
 public:
  SelfAttention(const Context& context, const SelfAttentionWeights& weights,
                std::int64_t heads = 1);

  // x and out are [batch, seq, hidden] or [seq, hidden]. options.lse is [batch, heads, seq] or
  // [heads, seq].
  void operator()(const View& x, const MutableView& out,
                  const AttentionOptions& options = {}) const;

  std::int64_t hidden() const { return hidden_; }
  std::int64_t heads() const { return heads_; }

 private:
  Context context_;
  std::shared_ptr<const PackedSelfAttention> packed_;
  std::int64_t hidden_ = 0;
  std::int64_t heads_ = 0;
};

}  // namespace attnkit
