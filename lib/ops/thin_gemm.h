// A few rows against an unpacked right operand, which is read once, where it lies.
#pragma once

#include "ops/gemm_task.h"

namespace attnkit {

void run_thin_gemm(const BackendSetup& setup, const GemmJob& job, const GemmPlan& plan);

}  // namespace attnkit
