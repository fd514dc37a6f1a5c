// What both file readers promise.
#pragma once

#include <algorithm>
#include <string_view>

#include "formats/stored_array.h"
#include "formats/text.h"
#include "fuzzer.h"

namespace attnkit::cli {

inline File file_of(const std::uint8_t* data, std::size_t size) {
  return {"\"input\"", {reinterpret_cast<const char*>(data), size}};
}

// The only way for `read` to fail is a BadInput that is safe to print.
template <class Read>
void expect_clean_refusal(const Read& read) {
  try {
    read();
  } catch (const BadInput& error) {
    const std::string_view message = error.what();
    const auto is_control = [](unsigned char c) { return (c < ' ' && c != '\n') || c == 0x7F; };
    expect(std::ranges::none_of(message, is_control), "a message has no control characters");
    expect(!message.contains("\xc2\x9b"), "a message has no C1 escape");
    expect(message.contains("\"input\""), "a message names the file");
  }
}

inline void read_all(const StoredArray& array, const File& file) {
  expect(array.bytes.begin() >= file.bytes.begin() && array.bytes.end() <= file.bytes.end(),
         "an array lies within its file");
  expect(std::ssize(array.bytes) == array.bytes_needed(), "an array's bytes fit its shape");
  for (std::int64_t i = 0; i < array.count(); ++i) static_cast<void>(array[i]);
  const Tensor tensor = to_floats(array);
  for (std::int64_t i = 0; i < array.count(); ++i) {
    const auto stored = static_cast<float>(array[i]);
    expect(element(tensor.view, i) == stored || stored != stored, "conversion keeps each value");
  }
}

}  // namespace attnkit::cli
