// Timing and checking one job on each backend and target.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "arguments.h"

namespace attnkit::cli {

struct Row {
  std::string backend;
  std::string target{};  // empty for a backend that has none
  Precision precision = Precision::exact;
  std::string skipped{};  // why it did not run, if it did not
  bool usable_target = true;
  double seconds = 0;  // of the fastest call
  std::int64_t calls = 0;
  std::optional<double> error{};  // relative L2 distance from the reference
  double tolerance = 0;

  std::string label() const;
  bool ran() const { return skipped.empty(); }
  bool agrees() const { return !error || *error <= tolerance; }
};

struct Comparison {
  std::string operation;
  std::string description;
  double flops = 0;
  int threads = 0;
  std::vector<Row> rows{};
  bool disturbed = false;  // one backend's threads kept spinning into another's turn
};

Comparison measure(const Arguments& arguments);

}  // namespace attnkit::cli
