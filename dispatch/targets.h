#pragma once

#include <string_view>

#include "core/kernel_set.h"

namespace attnkit {

struct ChosenTarget {
  std::string_view name;
  const KernelSet& kernels;
};

// The best usable target if `name` is empty. `source` is what an error calls the argument.
ChosenTarget choose_target(std::string_view name, std::string_view source);

}  // namespace attnkit
