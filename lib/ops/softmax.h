#pragma once

#include "core/backend.h"

namespace attnkit {

void run_softmax(const BackendSetup& setup, const SoftmaxProblem& problem);

}  // namespace attnkit
