// One function for each compilation of kernel_set.cc. Call one only on a CPU that has its target's
// instructions. It returns null if the build left the target out.
#pragma once

#include "core/kernel_set.h"

namespace attnkit {

#if defined(__x86_64__)
const KernelSet* amx_kernels();
const KernelSet* avx512_bf16_kernels();
const KernelSet* avx512_kernels();
const KernelSet* avx2_kernels();
const KernelSet* sse2_kernels();
#else
const KernelSet* sve_kernels();
const KernelSet* neon_bf16_kernels();
const KernelSet* neon_kernels();
#endif

}  // namespace attnkit
