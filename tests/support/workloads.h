// One call of every operation, for the promises that hold for all of them.
#pragma once

#include <functional>
#include <string>

#include "support/checks.h"

namespace attnkit::test {

// The weights of a SelfAttention layer whose projections have unit variance.
struct LayerTensors {
  LayerTensors(Random& random, Index hidden, DType type = DType::f32);
  SelfAttentionWeights get() const;

  std::array<Tensor, 3> weights;  // query, key, value
  std::array<std::optional<Tensor>, 3> biases;
};

struct Workload {
  // Makes the call, and allocates nothing itself.
  using Bound = std::function<void(const MutableView& out)>;

  std::string name;
  Dims out_shape;
  // Builds the layer or cache, if there is one.
  std::function<Bound(const Context&)> bind;

  Tensor run(const Context& context) const;
};

// Each has just enough work to be shared between threads.
const std::vector<Workload>& workloads();

// Runs `body` for every kernel subject and workload, and names both if it fails. At an effort
// under 10% it takes only some of the workloads.
void for_each_workload(const std::function<void(const Subject&, const Workload&)>& body);

}  // namespace attnkit::test
