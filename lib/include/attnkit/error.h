#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace attnkit {

enum class ErrorCode : std::uint8_t {
  invalid_argument,  // a shape or a value
  invalid_type,      // an element type
  unsupported,       // a target or backend that cannot run, or that declines this call
  out_of_resources,  // memory or threads
  cache_full,        // KVCache::append found too few free pages
};

// What every failure throws. Outputs are untouched and every object stays usable.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace attnkit
