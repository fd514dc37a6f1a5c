#pragma once

#include "ops/gemm_task.h"

namespace attnkit {

// Runs a single unpacked product as a sum over spans of its depth, which `multiply` computes.
void run_in_spans(const BackendSetup& setup, const GemmJob& job, DepthSpans spans,
                  void (*multiply)(const BackendSetup&, const GemmJob&));

}  // namespace attnkit
