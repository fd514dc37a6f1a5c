// Work on PyTorch's own threads. Each function takes the address of torch_parallel_for, from
// PyTorch's stable C interface, so that the module is neither built nor linked against PyTorch.
#pragma once

#include <cstddef>
#include <cstdint>

#include "attnkit/context.h"

namespace attnkit::python {

ParallelFor torch_threads(std::uintptr_t torch_parallel_for);

bool same_bytes(std::uintptr_t torch_parallel_for, const void* first, const void* second,
                std::int64_t size);

}  // namespace attnkit::python
