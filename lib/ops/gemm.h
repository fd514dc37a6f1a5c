#pragma once

#include "core/backend.h"
#include "ops/packed_weights.h"

namespace attnkit {

void run_gemm(const BackendSetup& setup, const GemmProblem& problem);

class TiledLinear final : public PackedLinear {
 public:
  TiledLinear(const BackendSetup& setup, const LinearWeights& weights);
  void run(const View& x, const MutableView& out) const override;

 private:
  BackendSetup setup_;
  PackedWeights weights_;
  Buffer bias_;  // f32, if there is one
};

}  // namespace attnkit
