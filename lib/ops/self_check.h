#pragma once

#include "core/kernel_set.h"

namespace attnkit {

// Whether the target's bf16 arithmetic gets a small known product right. It touches every tile
// register, and has a tail in each direction.
bool multiplies_correctly(const KernelSet& kernels);

}  // namespace attnkit
