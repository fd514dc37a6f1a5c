#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "attnkit/context.h"

namespace attnkit::cli {

struct BackendInfo {
  std::string_view name;
  std::string_view description;
  std::optional<BackendKind> kind;
  std::string_view reason{};  // why it has no kind
};

// The default comes first.
std::vector<BackendInfo> all_backends();

// For the backend of this name. An empty name or target, or 0 threads, is the default.
Context make_context(std::string_view name, const std::string& target, int threads);

}  // namespace attnkit::cli
