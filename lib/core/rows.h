// The two-dimensional data that kernels read and write.
#pragma once

#include <cstddef>

#include "attnkit/view.h"
#include "core/index.h"

namespace attnkit {

// Memory delivers up to half as much again when this many streams are read in turn.
inline constexpr Index kStreams = 4;

// Memory that will be needed soon, for a product to prefetch while it runs.
struct Upcoming {
  const std::byte* const* rows = nullptr;
  Index count = 0;
  Index bytes = 0;  // of each
  Index skip = 0;   // bytes from where a row is listed to where it starts

  // Shares are cut at multiples of kStreams. The last few rows are left out.
  Upcoming share(Index index, Index shares) const {
    const auto start = [&](Index i) { return count / kStreams * i / shares * kStreams; };
    return {rows + start(index), start(index + 1) - start(index), bytes, skip};
  }
};

// Rows in the caller's memory: any type, any stride, and not one byte to spare.
template <class Byte>
struct BasicRows {
  DType type = DType::f32;
  Index count = 0;
  Index length = 0;
  Index step = 1;  // elements from one column to the next
  // Row i starts at first + i * stride bytes, unless a table says where.
  Byte* first = nullptr;
  Index stride = 0;
  Byte* const* table = nullptr;
  Index skip = 0;  // bytes from there to the first column

  Byte* operator[](Index row) const {
    return (table != nullptr ? table[row] : first + row * stride) + skip;
  }

  BasicRows slice(Range rows) const {
    BasicRows part = *this;
    part.count = rows.size();
    if (table != nullptr) {
      part.table += rows.begin;
    } else {
      part.first += rows.begin * stride;
    }
    return part;
  }

  BasicRows columns(Range range) const {
    BasicRows part = *this;
    part.length = range.size();
    part.skip += range.begin * step * size_of(type);
    return part;
  }

  // `addresses` has room for each row. It covers the rows only if the step is 1.
  Upcoming upcoming(const std::byte** addresses) const {
    for (Index row = 0; row < count; ++row) addresses[row] = (*this)[row];
    return {addresses, count, length * size_of(type)};
  }
};

using Rows = BasicRows<const std::byte>;
using MutableRows = BasicRows<std::byte>;

// 32-bit values in scratch. Kernels may read and write each row up to the next multiple of the
// panel width.
struct Matrix {
  float* data = nullptr;
  Index stride = 0;

  float* operator[](Index row) const { return data + row * stride; }
  Matrix from(Index row, Index column) const { return {(*this)[row] + column, stride}; }

  MutableRows mutable_rows(Index count, Index length) const {
    return {DType::f32, count, length, 1, reinterpret_cast<std::byte*>(data), stride * 4};
  }
  Rows rows(Index count, Index length) const {
    return {DType::f32, count, length, 1, reinterpret_cast<std::byte*>(data), stride * 4};
  }
};

// Part of a view of rank 2.
template <class Void>
auto rows_of(const BasicView<Void>& matrix, Range rows, Range columns) {
  auto* first = matrix.address(rows.begin * matrix.strides[0] + columns.begin * matrix.strides[1]);
  return BasicRows<std::remove_pointer_t<decltype(first)>>{
      matrix.dtype,      rows.size(), columns.size(),
      matrix.strides[1], first,       matrix.strides[0] * size_of(matrix.dtype)};
}

}  // namespace attnkit
