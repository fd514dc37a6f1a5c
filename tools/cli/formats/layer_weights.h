// Finding a self-attention layer among a checkpoint's tensors.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "formats/safetensors.h"
#include "formats/tensor.h"

namespace attnkit::cli {

struct Projection {
  Tensor weight;
  std::optional<Tensor> bias{};
};

using LayerWeights = std::array<Projection, 3>;  // query, key, value

// `prefix` may lack its last dot. If it names no layer, the message lists those that do.
LayerWeights find_layer(const Safetensors& file, std::string prefix, std::optional<DType> type);

}  // namespace attnkit::cli
