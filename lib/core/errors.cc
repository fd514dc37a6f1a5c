#include "core/errors.h"

#include <array>
#include <charconv>

namespace attnkit {

std::string text_of(float number) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr};
}

const Error& out_of_memory_error() {
  static const Error error(ErrorCode::out_of_resources, "out of memory");
  return error;
}

}  // namespace attnkit
