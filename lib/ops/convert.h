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

// Evenly spaced f32 rows with a step of 1, for a product to read.
Matrix as_matrix(const Rows& rows);

// The rows themselves as a left operand of f32 arithmetic, if they would serve as well as a copy.
std::optional<Matrix> as_left_operand(const Rows& rows, Aliasing aliasing = Aliasing::avoid);

void load_block(const KernelSet& kernels, const View& matrix, Range rows, Range columns,
                const Matrix& out);

// To f32. Runs of rows that lie side by side, as in a transposed tensor, are read down their
// columns.
void load_rows(const KernelSet& kernels, const Rows& rows, const Matrix& out);

// A block as such a left operand: where it lies, or else loaded into `copy`.
Matrix left_operand(const KernelSet& kernels, const View& matrix, Range rows, Range columns,
                    const Matrix& copy, Aliasing aliasing = Aliasing::avoid);

// Rounds rows of scratch to bf16, each at the start of its own room.
Rows narrow_in_place(const KernelSet& kernels, const Matrix& values, Index count, Index length);

// Copies `from` to `to`, which has the same shape and any floating-point type.
void convert(const KernelSet& kernels, const View& from, const MutableView& to);

}  // namespace attnkit
