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

// An empty name is the default.
BackendKind find_backend(std::string_view name);

}  // namespace attnkit::cli
