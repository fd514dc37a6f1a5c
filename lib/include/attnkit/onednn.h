// The backend built on oneDNN. Link attnkit::onednn to use it.
#pragma once

#include <cstdint>

#include "attnkit/context.h"

namespace attnkit {

// Runs on oneDNN's OpenMP threads, as many as the Context has, and on the instructions that oneDNN
// picks, whatever the Context's target. Calls through one Context take turns. It makes no same-bits
// promise, and cannot be used on both sides of a fork. It declines, with ErrorCode::unsupported,
// LSE output, merge, paged keys and tensors of 2^31 elements or more.
BackendKind onednn_backend();

// oneDNN's two ways to compute attention: Graph SDPA, or matmul, softmax and matmul.
enum class OneDnnAttention : std::uint8_t { by_shape, graph, primitives };

// The same backend held to one of them. `graph` declines the options that Graph SDPA lacks.
BackendKind onednn_backend(OneDnnAttention path);

}  // namespace attnkit
