#include "core/backend.h"
#include "ops/attention.h"
#include "ops/gemm.h"
#include "ops/merge.h"
#include "ops/self_attention.h"
#include "ops/softmax.h"

namespace attnkit {
namespace {

class HighwayBackend final : public Backend {
 public:
  explicit HighwayBackend(const BackendSetup& setup) : setup_(setup) {}

  void gemm(const GemmProblem& problem) override { run_gemm(setup_, problem); }
  void softmax(const SoftmaxProblem& problem) override { run_softmax(setup_, problem); }
  void attention(const AttentionProblem& problem) override { run_attention(setup_, problem); }
  void merge(const MergeProblem& problem) override { run_merge(setup_, problem); }

  std::unique_ptr<PackedLinear> pack_linear(const LinearWeights& weights) override {
    return std::make_unique<TiledLinear>(setup_, weights);
  }

  std::unique_ptr<PackedSelfAttention> pack_self_attention(const SelfAttentionWeights& weights,
                                                           Index heads) override {
    return std::make_unique<TiledSelfAttention>(setup_, weights, heads);
  }

 private:
  BackendSetup setup_;
};

}  // namespace

BackendKind highway_backend() {
  return {"highway", [](const BackendSetup& setup) -> std::unique_ptr<Backend> {
            return std::make_unique<HighwayBackend>(setup);
          }};
}

}  // namespace attnkit
