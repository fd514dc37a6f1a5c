#include "formats/text.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

namespace attnkit::cli {

std::ostream& operator<<(std::ostream& stream, const Dims& dims) {
  return stream << to_string(dims);
}

std::ostream& operator<<(std::ostream& stream, DType type) { return stream << name_of(type); }

std::string quote(std::string_view name) {
  constexpr std::size_t kLongest = 1000;
  // JSON escapes only C0 controls. In UTF-8, these start DEL, C1 and the direction overrides.
  constexpr std::array<std::string_view, 4> kSuspects = {"\x7f", "\xc2", "\xe2\x80", "\xe2\x81"};
  const bool ascii_only =
      std::ranges::any_of(kSuspects, [&](std::string_view start) { return name.contains(start); });
  return nlohmann::json(name.substr(0, kLongest))
             .dump(-1, ' ', ascii_only, nlohmann::json::error_handler_t::replace) +
         (name.size() > kLongest ? "..." : "");
}

std::string counted(std::int64_t count, std::string_view noun) {
  return text(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace attnkit::cli
