// Between attnkit's views, which allow any strides, and the layouts that oneDNN takes.
#pragma once

#include <initializer_list>
#include <oneapi/dnnl/dnnl.hpp>

#include "attnkit/view.h"

namespace attnkit::onednn {

// Declines tensors whose indices would overflow the 32-bit integers in oneDNN's kernels.
void require_small(std::initializer_list<View> views);

// Whether the strides are positive, no two elements coincide, and rows or columns are contiguous.
bool is_plain(const View& view);
bool has_contiguous_rows(const View& view);
bool is_row_major(const View& view);

// For a plain view.
dnnl::memory::desc describe(const View& view);
void* handle_of(const View& view);

// With each of the first `axes` axes that only repeats its data cut to size 1, as oneDNN
// broadcasts.
View without_repeats(View view, int axes);

// With each axis of size 1 repeated to fill `shape`.
View repeated(View view, const Dims& shape);

// Zeros of any shape, in no memory.
View zeros(const Dims& shape);

// Converts between floating-point types as it goes.
void copy(const View& from, const MutableView& to);

// Whether a row holds no NaN and no infinity.
bool is_finite_row(const View& view, std::int64_t row);

}  // namespace attnkit::onednn
