// What a backend implements. Every method may run on many threads at once. One that declines a call
// throws ErrorCode::unsupported with its reason, before it writes anything.
#pragma once

#include <memory>

#include "attnkit/context.h"
#include "attnkit/layers.h"
#include "core/problems.h"

namespace attnkit {

class Executor;
struct KernelSet;

struct CacheSizes {
  Index l1 = 0;  // data bytes, for one core
  Index l2 = 0;
  Index last_level = 0;  // shared
};

// All of it outlives the backend.
struct BackendSetup {
  const KernelSet& kernels;
  Executor& executor;
  CacheSizes caches;
};

class PackedLinear {
 public:
  virtual ~PackedLinear() = default;
  // x is [..., in] and out is [..., out], of rank 2 or more.
  virtual void run(const View& x, const MutableView& out) const = 0;
};

class PackedSelfAttention {
 public:
  virtual ~PackedSelfAttention() = default;
  virtual void run(const SelfAttentionProblem& problem) const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual void gemm(const GemmProblem& problem) = 0;
  virtual void softmax(const SoftmaxProblem& problem) = 0;
  virtual void attention(const AttentionProblem& problem) = 0;
  virtual void merge(const MergeProblem& problem) = 0;

  // The results keep no reference to the weights, and may keep one to the backend.
  virtual std::unique_ptr<PackedLinear> pack_linear(const LinearWeights& weights) = 0;
  virtual std::unique_ptr<PackedSelfAttention> pack_self_attention(
      const SelfAttentionWeights& weights, Index heads) = 0;
};

Backend& backend_of(const Context& context);
BackendSetup setup_of(const Context& context);

}  // namespace attnkit
