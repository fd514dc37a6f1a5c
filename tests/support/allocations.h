// This program replaces operator new, which is the only way that the library allocates.
#pragma once

#include <functional>

#include "core/index.h"

namespace attnkit::test {

struct HeapUse {
  Index allocations = 0;
  Index peak_bytes = 0;  // above the level at the start
  Index kept_bytes = 0;
};

// Counts what every thread allocates while `body` runs.
HeapUse heap_use(const std::function<void()>& body);

// While one exists, operator new succeeds `successes` more times and then throws std::bad_alloc.
class MemoryShortage {
 public:
  explicit MemoryShortage(Index successes);
  MemoryShortage(const MemoryShortage&) = delete;
  MemoryShortage& operator=(const MemoryShortage&) = delete;
  ~MemoryShortage();
};

}  // namespace attnkit::test
