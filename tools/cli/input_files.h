// Reading the files that the command line names.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "formats/stored_array.h"

namespace attnkit::cli {

// Remembers what it opened, so that no output can replace an input.
class InputFiles {
 public:
  File map(const std::string& path);

  // `source` is a .npy file, a safetensors file of one tensor, or FILE.safetensors:NAME.
  StoredArray array(const std::string& source);

  // `value` is numbers with commas between them, or names an array of one axis. Empty if it is.
  std::vector<std::int64_t> integers(std::string_view flag, const std::string& value);
  std::vector<float> floats(std::string_view flag, const std::string& value);

  bool contains(const std::filesystem::path& path) const;

 private:
  std::vector<double> numbers(std::string_view flag, const std::string& value);

  std::vector<std::filesystem::path> paths_;
};

}  // namespace attnkit::cli
