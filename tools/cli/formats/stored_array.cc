#include "formats/stored_array.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "attnkit/error.h"
#include "formats/text.h"

namespace attnkit::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class T>
double read_as(const void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return static_cast<double>(value);
}

template <DType kType>
constexpr StoredType library_type(std::string_view name, std::string_view npy,
                                  std::string_view safetensors) {
  const auto kind = kType == DType::boolean ? NumberKind::boolean : NumberKind::floating;
  const auto read = [](const void* bytes) -> double { return load_element(bytes, kType); };
  return {name, npy, safetensors, kind, size_of(kType), kType, read};
}

template <class T>
constexpr StoredType other_type(std::string_view name, std::string_view npy,
                                std::string_view safetensors) {
  const auto kind = std::is_integral_v<T> ? NumberKind::integer : NumberKind::floating;
  return {name, npy, safetensors, kind, sizeof(T), std::nullopt, read_as<T>};
}

constexpr std::array kStoredTypes = {
    library_type<DType::f32>("float32", "f4", "F32"),
    library_type<DType::f16>("float16", "f2", "F16"),
    library_type<DType::bf16>("bfloat16", "", "BF16"),
    library_type<DType::boolean>("bool", "b1", "BOOL"),
    other_type<double>("float64", "f8", "F64"),
    other_type<std::int8_t>("int8", "i1", "I8"),
    other_type<std::int16_t>("int16", "i2", "I16"),
    other_type<std::int32_t>("int32", "i4", "I32"),
    other_type<std::int64_t>("int64", "i8", "I64"),
    other_type<std::uint8_t>("uint8", "u1", "U8"),
    other_type<std::uint16_t>("uint16", "u2", "U16"),
    other_type<std::uint32_t>("uint32", "u4", "U32"),
    other_type<std::uint64_t>("uint64", "u8", "U64"),
};

std::int64_t column_major_index(const Dims& shape, std::int64_t row_major_index) {
  std::int64_t index = 0;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    index = index * shape[axis] + row_major_index % shape[axis];
    row_major_index /= shape[axis];
  }
  return index;
}

}  // namespace

const StoredType* find_stored_type(std::string_view StoredType::* format, std::string_view code) {
  const auto* found = std::ranges::find(kStoredTypes, code, format);
  return code.empty() || found == kStoredTypes.end() ? nullptr : found;
}

double StoredArray::operator[](std::int64_t row_major_index) const {
  const std::int64_t index =
      column_major ? column_major_index(shape, row_major_index) : row_major_index;
  const char* first = bytes.data() + index * type->size;
  if (!big_endian) return type->read(first);
  std::array<char, sizeof(double)> swapped{};
  std::ranges::reverse_copy(first, first + std::min<std::size_t>(type->size, swapped.size()),
                            swapped.begin());
  return type->read(swapped.data());
}

Dims checked_shape(std::string_view array, std::span<const std::int64_t> sizes) {
  try {
    const Dims shape(sizes);
    element_count(shape);
    return shape;
  } catch (const Error& error) {
    refuse(array, ": ", error.what());
  }
}

std::uint64_t read_little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  std::memcpy(&value, bytes.data(), std::min(bytes.size(), sizeof value));
  return value;
}

Tensor to_floats(const StoredArray& array, std::optional<DType> type) {
  if (array.type->kind != NumberKind::floating) {
    refuse(array.name, " holds ", array.type->name,
           " values; it must hold float32, float64, float16 or bfloat16");
  }
  const DType wanted = type.value_or(array.type->dtype.value_or(DType::f32));
  const bool aligned = reinterpret_cast<std::uintptr_t>(array.bytes.data()) % size_of(wanted) == 0;
  if (array.type->dtype == wanted && aligned && !array.big_endian && !array.column_major) {
    return {View(array.bytes.data(), wanted, array.shape), array.owner};
  }
  const MutableTensor copy(wanted, array.shape);
  const std::int64_t count = array.count();
  for (std::int64_t i = 0; i < count; ++i) {
    const double value = array[i];
    copy.set(i, static_cast<float>(value));
    if (std::isfinite(value) && !std::isfinite(element(copy.view, i))) {
      refuse(array.name, " holds ", value, ", which is too large for ", wanted);
    }
  }
  return copy.frozen();
}

}  // namespace attnkit::cli
