#include "attnkit/view.h"

#include <hwy/base.h>

#include <algorithm>
#include <cstring>

#include "core/errors.h"
#include "core/index.h"

namespace attnkit {
namespace {

template <class T>
T read(const void* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

template <class T>
void write(void* element, T value) {
  std::memcpy(element, &value, sizeof value);
}

}  // namespace

std::string_view name_of(DType type) {
  constexpr std::array<std::string_view, 4> kNames = {"f32", "bf16", "f16", "bool"};
  const auto index = static_cast<std::size_t>(type);
  return index < kNames.size() ? kNames[index] : "an unknown type";
}

float load_element(const void* element, DType type) {
  if (type == DType::f32) return read<float>(element);
  if (type == DType::bf16) return hwy::F32FromBF16(read<hwy::bfloat16_t>(element));
  if (type == DType::f16) return hwy::F32FromF16(read<hwy::float16_t>(element));
  return read<std::uint8_t>(element) != 0 ? 1.0F : 0.0F;
}

void store_element(void* element, DType type, float value) {
  switch (type) {
    case DType::f32:
      return write(element, value);
    case DType::bf16:
      return write(element, hwy::BF16FromF32(value));
    case DType::f16:
      return write(element, hwy::F16FromF32(value));
    case DType::boolean:
      return write(element, value != 0);
  }
}

Dims::Dims(std::span<const std::int64_t> values) {
  require(values.size() <= kMaxRank, "a tensor has ", values.size(), " axes; the limit is ",
          kMaxRank);
  std::ranges::copy(values, values_.begin());
  rank_ = static_cast<int>(values.size());
}

void Dims::push_back(std::int64_t value) {
  require(rank_ < kMaxRank, "a tensor has more than ", kMaxRank, " axes, which is the limit");
  values_[rank_++] = value;
}

std::int64_t element_count(const Dims& shape) {
  // An empty axis excuses none of the others: any subset of the sizes may get multiplied.
  Index product = 1;
  bool empty = false;
  for (const Index size : shape) {
    require(size >= 0, "the shape ", shape, " has a negative size");
    empty |= size == 0;
    const bool overflow = __builtin_mul_overflow(product, std::max<Index>(size, 1), &product);
    require(!overflow && product <= kMaxElements, "the shape ", shape,
            " is past the limit of 2^48 elements");
  }
  return empty ? 0 : product;
}

Dims row_major_strides(const Dims& shape) {
  element_count(shape);
  Dims strides = shape;
  Index stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<Index>(shape[axis], 1);
  }
  return strides;
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (int axis = 0; axis < dims.rank(); ++axis) text += concat(axis > 0 ? ", " : "", dims[axis]);
  return text + "]";
}

}  // namespace attnkit
