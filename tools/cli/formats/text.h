// Messages, and the error that carries them.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

#include "attnkit/view.h"

namespace attnkit::cli {

// A bad call or a bad file.
class BadInput : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

std::ostream& operator<<(std::ostream& stream, const Dims& dims);
std::ostream& operator<<(std::ostream& stream, DType type);

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... message) {
  throw BadInput(text(message...));
}

// In double quotes, with control characters escaped. Every name from outside is printed this way.
std::string quote(std::string_view name);

// "1 head", "12 heads"
std::string counted(std::int64_t count, std::string_view noun);

}  // namespace attnkit::cli
