// The blocked loop behind gemm and Linear: one block of depth at a time, on the register tile.
#pragma once

#include "ops/gemm_task.h"

namespace attnkit {

void run_tiled_gemm(const BackendSetup& setup, const GemmJob& job, const GemmPlan& plan,
                    const Arithmetic& arithmetic);

}  // namespace attnkit
