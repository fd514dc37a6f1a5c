// The contexts under test.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "attnkit/attnkit.h"

namespace attnkit::test {

struct Subject {
  std::string name;
  ContextOptions options;
  bool bf16_hardware = false;  // all-bf16 attention may round its weights to bf16

  // A new Context, with its own pool and no scratch yet.
  Context context(int threads = 2) const;
  // A new Context that plans for `threads` but runs the tasks on the caller, last first.
  Context serial_context(int threads) const;
};

// Every set of kernels that this CPU can run, or only the one that ATTNKIT_TEST_TARGET names.
const std::vector<Subject>& kernel_subjects();
// Those and the reference backend, for tests whose right answers are known without it.
const std::vector<Subject>& all_subjects();

const Context& reference();
const std::optional<Context>& onednn();  // unset if it is not built

// `usual`, scaled by the percentage in ATTNKIT_TEST_EFFORT, and at least 1.
int rounds(int usual);

}  // namespace attnkit::test
