// An array as a file stores it, and its conversion to what the library takes.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "formats/tensor.h"

namespace attnkit::cli {

// A whole file's contents.
struct File {
  std::string name;  // quoted, for messages
  std::string_view bytes;
  std::shared_ptr<const void> owner{};
};

enum class NumberKind : std::uint8_t { floating, integer, boolean };

struct StoredType {
  std::string_view name;
  std::string_view npy_code;  // without its byte order
  std::string_view safetensors_code;
  NumberKind kind;
  std::int64_t size;
  std::optional<DType> dtype;         // if the library takes it as it is
  double (*read)(const void* bytes);  // in this machine's byte order, at any alignment
};

// Null if there is none. `format` says which of the two codes to look at.
const StoredType* find_stored_type(std::string_view StoredType::* format, std::string_view code);

struct StoredArray {
  std::string name;  // for messages
  const StoredType* type = nullptr;
  Dims shape{};
  std::string_view bytes{};
  std::shared_ptr<const void> owner{};
  bool big_endian = false;
  bool column_major = false;

  std::int64_t count() const { return element_count(shape); }
  std::int64_t bytes_needed() const { return count() * type->size; }
  double operator[](std::int64_t row_major_index) const;
};

// Refuses, in the name of `array`, sizes past the library's limits.
Dims checked_shape(std::string_view array, std::span<const std::int64_t> sizes);

std::uint64_t read_little_endian(std::string_view bytes);

// As `type`, or else in its own type, with float64 as f32. It is a copy only where it has to be.
// Refuses integers, and finite values that the type cannot hold.
Tensor to_floats(const StoredArray& array, std::optional<DType> type = {});

}  // namespace attnkit::cli
