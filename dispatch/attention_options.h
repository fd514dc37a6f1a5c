#pragma once

#include "attnkit/attention.h"
#include "core/problems.h"

namespace attnkit {

// Checks `options` against the tensors and starts that `problem` already holds, and moves them in.
// All but the LSE, whose layout differs from one entry point to the next.
void apply_options(const AttentionOptions& options, AttentionProblem& problem);

// Checks the LSE's shape, and that neither output overlaps anything else in `problem`.
void check_outputs(const MutableView& out, const std::optional<MutableView>& lse,
                   const Dims& lse_shape, const AttentionProblem& problem);

bool writes_anything(const AttentionProblem& problem);

}  // namespace attnkit
