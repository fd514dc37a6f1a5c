// Strided views of memory that the caller owns.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace attnkit {

// `boolean` is one byte, zero for false. Only masks may have it.
enum class DType : std::uint8_t { f32, bf16, f16, boolean };

constexpr std::int64_t size_of(DType type) {
  if (type == DType::boolean) return 1;
  return type == DType::f32 ? 4 : 2;
}
std::string_view name_of(DType type);

// One element, converted. Stores round to nearest even.
float load_element(const void* element, DType type);
void store_element(void* element, DType type, float value);

inline constexpr int kMaxRank = 8;

// A shape, or strides: up to kMaxRank integers.
class Dims {
 public:
  Dims() = default;
  Dims(std::span<const std::int64_t> values);
  Dims(std::initializer_list<std::int64_t> values)
      : Dims(std::span(values.begin(), values.size())) {}

  int rank() const { return rank_; }
  // Negative axes count from the end.
  std::int64_t& operator[](int axis) { return values_[axis < 0 ? axis + rank_ : axis]; }
  std::int64_t operator[](int axis) const { return values_[axis < 0 ? axis + rank_ : axis]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + rank_; }
  void push_back(std::int64_t value);
  bool operator==(const Dims&) const = default;

 private:
  std::array<std::int64_t, kMaxRank> values_{};
  int rank_ = 0;
};

// The product of a shape. Throws if a size is negative or the product is past the limit.
std::int64_t element_count(const Dims& shape);
Dims row_major_strides(const Dims& shape);
std::string to_string(const Dims& dims);  // "[2, 3]"

// Strides count elements. An input's may be anything, zero and negative included.
template <class Void>
struct BasicView {
  template <class T>
  using Pointer = std::conditional_t<std::is_const_v<Void>, const T*, T*>;

  BasicView() = default;
  BasicView(Void* first, DType type, const Dims& sizes, const Dims& steps)
      : data(first), dtype(type), shape(sizes), strides(steps) {}
  BasicView(Void* first, DType type, const Dims& sizes)
      : BasicView(first, type, sizes, row_major_strides(sizes)) {}
  BasicView(Pointer<float> first, const Dims& sizes) : BasicView(first, DType::f32, sizes) {}
  template <std::same_as<void> Writable>
    requires std::is_const_v<Void>
  BasicView(const BasicView<Writable>& view)
      : BasicView(view.data, view.dtype, view.shape, view.strides) {}

  int rank() const { return shape.rank(); }

  // The address of the element `offset` elements from the first.
  Pointer<std::byte> address(std::int64_t offset) const {
    return static_cast<Pointer<std::byte>>(data) + offset * size_of(dtype);
  }

  // The same memory with two of its axes exchanged.
  BasicView transposed(int first = -2, int second = -1) const {
    BasicView view = *this;
    std::swap(view.shape[first], view.shape[second]);
    std::swap(view.strides[first], view.strides[second]);
    return view;
  }

  Void* data = nullptr;
  DType dtype = DType::f32;
  Dims shape;
  Dims strides;
};

using View = BasicView<const void>;
using MutableView = BasicView<void>;

}  // namespace attnkit
