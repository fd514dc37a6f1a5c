#include "ops/convert.h"

#include <array>

#include "core/float_mode.h"
#include "core/layout.h"

namespace attnkit {

PackSource pack_source(const View& matrix, Range vectors, Range depth) {
  if (column_major(matrix)) {
    return {rows_of(matrix.transposed(), depth, vectors), Depth::across_rows};
  }
  return {rows_of(matrix, vectors, depth), Depth::along_rows};
}

Matrix as_matrix(const Rows& rows) {
  // Products only read their operands.
  return {const_cast<float*>(reinterpret_cast<const float*>(rows[0])), rows.stride / 4};
}

std::optional<Matrix> as_left_operand(const Format& format, const Rows& rows, Aliasing aliasing) {
  if (rows.type != format.plain_type || !starts_on_words(rows)) return std::nullopt;
  if (rows.length % format.unit_depth != 0) return std::nullopt;
  if (rows.count > 1 && is_too_crowded(rows.stride, aliasing)) return std::nullopt;
  return as_matrix(rows);
}

void load_block(const KernelSet& kernels, const View& matrix, Range rows, Range columns,
                const Matrix& out) {
  const PackSource source = pack_source(matrix, rows, columns);
  kernels.f32_rows.pack(source.rows, source.depth, 1, {out}, nullptr);
}

void load_rows(const KernelSet& kernels, const Rows& rows, const Matrix& out) {
  if (rows.step == 1) return kernels.widen(rows, out);
  const Index size = size_of(rows.type);
  for (Range run; run.end < rows.count;) {
    run = {run.end, run.end + 1};
    while (run.end < rows.count && rows[run.end] - rows[run.end - 1] == size) ++run.end;
    if (run.size() == 1) {
      kernels.widen(rows.slice(run), out.from(run.begin, 0));
    } else {
      kernels.transpose({rows.type, rows.length, run.size(), 1, rows[run.begin], rows.step * size},
                        rows.length, out.from(run.begin, 0));
    }
  }
}

Matrix left_operand(const Format& format, const PackSource& block, const Matrix& copy, float* work,
                    Aliasing aliasing) {
  if (block.depth == Depth::along_rows) {
    if (const auto in_place = as_left_operand(format, block.rows, aliasing)) return *in_place;
  }
  format.pack(block.rows, block.depth, 1, {copy}, work);
  return copy;
}

Rows narrow_in_place(const KernelSet& kernels, const Matrix& values, Index count, Index length) {
  MutableRows out = values.mutable_rows(count, length);
  out.type = DType::bf16;
  kernels.store(values, {}, out);
  return {out.type, count, length, 1, out.first, out.stride};
}

void convert_rows(const KernelSet& kernels, const Rows& from, const MutableRows& to) {
  if (from.type == to.type && from.step == 1 && to.step == 1) {
    const Index bytes = from.length * size_of(from.type);
    for (Index row = 0; row < from.count; ++row) std::copy_n(from[row], bytes, to[row]);
    return;
  }
  constexpr Index kChunk = 2048;
  alignas(kCacheLine) std::array<float, kChunk + 128> values;  // room for the longest SVE vectors
  for_each_piece({0, from.length}, kChunk, [&](Range columns) {
    const Matrix buffer = {values.data(), round_up(columns.size(), kernels.lanes)};
    for_each_piece({0, from.count}, std::max<Index>(kChunk / buffer.stride, 1), [&](Range rows) {
      kernels.widen(from.slice(rows).columns(columns), buffer);
      kernels.store(buffer, {}, to.slice(rows).columns(columns));
    });
  });
}

void convert(const KernelSet& kernels, const View& from, const MutableView& to) {
  if (from.rank() == 1) return convert(kernels, with_axis(from, 0), with_axis(to, 0));
  const FloatMode mode(Subnormals::keep);
  const Range rows = {0, from.shape[0]};
  const Range columns = {0, from.shape[1]};
  if (columns.empty()) return;
  convert_rows(kernels, rows_of(from, rows, columns), rows_of(to, rows, columns));
}

}  // namespace attnkit
