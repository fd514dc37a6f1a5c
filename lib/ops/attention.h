#pragma once

#include "core/backend.h"

namespace attnkit {

void run_attention(const BackendSetup& setup, const AttentionProblem& problem);

}  // namespace attnkit
