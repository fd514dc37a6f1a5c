#pragma once

#include "attnkit/view.h"
#include "core/backend.h"
#include "core/buffer.h"
#include "core/kernel_set.h"

namespace attnkit {

// A weight [out, in] as right operands: [depth block][panel][word][lane], in the weight's own type.
// That is the order in which a task reads them.
class PackedWeights {
 public:
  PackedWeights(const BackendSetup& setup, const View& weight);

  // Any arithmetic that this gives can read the panels.
  const Arithmetic& arithmetic_for(DType input) const;
  float* panel(Index depth_block, Index column) const;

 private:
  const KernelSet& kernels_;
  DType type_;
  Index depth_;
  Index padded_columns_;
  Buffer words_;
};

}  // namespace attnkit
