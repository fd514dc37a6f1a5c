// Building and throwing attnkit::Error. A check that passes allocates nothing.
#pragma once

#include <concepts>
#include <new>
#include <string>
#include <string_view>

#include "attnkit/error.h"
#include "attnkit/view.h"

namespace attnkit {

inline std::string text_of(std::string_view text) { return std::string(text); }
inline std::string text_of(std::integral auto number) { return std::to_string(number); }
inline std::string text_of(const Dims& dims) { return to_string(dims); }
inline std::string text_of(DType type) { return std::string(name_of(type)); }
std::string text_of(float number);

// Cold, so that its many copies are compiled for size.
template <class... Parts>
[[gnu::cold]] std::string concat(const Parts&... parts) {
  std::string text;
  ((text += text_of(parts)), ...);
  return text;
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, const Parts&... message) {
  throw Error(code, concat(message...));
}

template <class... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) fail(ErrorCode::invalid_argument, message...);
}

// Made in advance, since a new message would need memory too.
const Error& out_of_memory_error();

// Runs the body of an entry point, so that a failed allocation leaves as an Error.
template <class Body>
auto reporting_allocation_failure(const Body& body) {
  const Error& out_of_memory = out_of_memory_error();
  try {
    return body();
  } catch (const std::bad_alloc&) {
    throw Error(out_of_memory);
  }
}

}  // namespace attnkit
