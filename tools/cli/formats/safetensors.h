// The safetensors format: a header's length, a JSON header, then the data.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "formats/stored_array.h"

namespace attnkit::cli {

class Safetensors {
 public:
  struct Entry {
    std::string dtype;
    std::vector<std::int64_t> shape;
    std::string_view bytes;
  };

  static bool recognises(std::string_view bytes);

  // Checks that every entry lies within the file. Reads only the header.
  explicit Safetensors(File file);

  const std::string& name() const { return file_.name; }
  const std::map<std::string, Entry>& entries() const { return entries_; }
  StoredArray array(const std::string& tensor) const;
  // The first few names, for messages.
  std::string contents() const;

 private:
  File file_;
  std::map<std::string, Entry> entries_;
};

}  // namespace attnkit::cli
