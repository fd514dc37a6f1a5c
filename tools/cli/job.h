// One operation with its inputs in memory, ready for any backend.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "arguments.h"
#include "attnkit/context.h"
#include "formats/tensor.h"
#include "input_files.h"

namespace attnkit::cli {

struct Outputs {
  MutableTensor out;
  std::optional<MutableTensor> lse;
};

using Call = std::function<void(const Outputs&, Precision)>;

struct Job {
  std::string operation;
  std::string description;
  std::vector<DType> input_types;  // the first is the output's default
  Dims out_shape;
  std::optional<Tensor> initial_out{};  // if the operation reads its output
  // Packs any weights. The call keeps the inputs alive.
  std::function<Call(const Context&)> prepare{};
  // For use once a call has shown that the arguments are valid.
  std::function<double()> flops{};
  Dims lse_shape{};

  Outputs allocate(DType type, bool with_lse) const;
  // Gives the outputs their initial values, or else NaN, so that no earlier result can remain.
  void reset(const Outputs& outputs) const;
};

// Reads the files that the operation names, and generates the operands that it does not.
Job make_job(const Operation& operation, const Types& types, InputFiles& files);

}  // namespace attnkit::cli
