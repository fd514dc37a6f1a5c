// Copies between views and f32 scratch, along whichever axis is contiguous.
#pragma once

#include <optional>

#include "attnkit/view.h"
#include "core/kernel_set.h"
#include "ops/blocking/machine.h"

namespace attnkit {

// Whether a matrix is better read down its columns.
inline bool column_major(const View& matrix) {
  return matrix.strides[-1] != 1 && matrix.strides[-2] == 1;
}

// Part of a matrix as the source of a packed operand whose vectors are the matrix's rows.
struct PackSource {
  Rows rows;
  Depth depth;
};
PackSource pack_source(const View& matrix, Range vectors, Range depth);

// Whether these are evenly spaced rows of 32-bit words, but for half of a last one.
template <class Byte>
bool starts_on_words(const BasicRows<Byte>& rows) {
  return rows.step == 1 && rows.table == nullptr && rows.stride % 4 == 0 &&
         reinterpret_cast<std::uintptr_t>(rows[0]) % 4 == 0;
}

// Such rows, for a product to read.
Matrix as_matrix(const Rows& rows);

// The rows themselves as a left operand in `format`, if they would serve as well as a copy.
std::optional<Matrix> as_left_operand(const Format& format, const Rows& rows,
                                      Aliasing aliasing = Aliasing::avoid);

void load_block(const KernelSet& kernels, const View& matrix, Range rows, Range columns,
                const Matrix& out);

// To f32. Runs of rows that lie side by side, as in a transposed tensor, are read down their
// columns.
void load_rows(const KernelSet& kernels, const Rows& rows, const Matrix& out);

// A block as a left operand: where it lies, or else packed into `copy` with the help of `work`.
Matrix left_operand(const Format& format, const PackSource& block, const Matrix& copy, float* work,
                    Aliasing aliasing = Aliasing::avoid);

// Rounds rows of scratch to bf16, each at the start of its own room.
Rows narrow_in_place(const KernelSet& kernels, const Matrix& values, Index count, Index length);

// Copies `from` to `to`, which has the same shape and any floating-point type. It rounds as the
// thread's floating-point mode says.
void convert_rows(const KernelSet& kernels, const Rows& from, const MutableRows& to);
// The same for a vector or a matrix, in a mode of its own.
void convert(const KernelSet& kernels, const View& from, const MutableView& to);

}  // namespace attnkit
