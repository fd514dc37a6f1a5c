// Addressing and reshaping views without touching their memory.
#pragma once

#include "attnkit/view.h"
#include "core/index.h"

namespace attnkit {

// The product of the first `axes` sizes.
inline Index leading_count(const Dims& shape, int axes) {
  Index count = 1;
  for (int axis = 0; axis < axes; ++axis) count *= shape[axis];
  return count;
}

// The element offset of item `index`, counting row-major over the first `axes` axes.
template <class Void>
Index leading_offset(const BasicView<Void>& view, int axes, Index index) {
  if (axes == 0) return 0;
  Index offset = 0;
  for (int axis = axes - 1; axis > 0; --axis) {
    offset += index % view.shape[axis] * view.strides[axis];
    index /= view.shape[axis];
  }
  return offset + index * view.strides[0];
}

// Calls visit(i, address) for the i-th of some such items, and divides only where a run starts.
template <class Void, class Visit>
void for_each_item(const BasicView<Void>& view, int axes, Range items, const Visit& visit) {
  while (axes > 0 && view.shape[axes - 1] == 1) --axes;
  const Index run = axes > 0 ? view.shape[axes - 1] : 1;
  const Index step = axes > 0 ? view.strides[axes - 1] * size_of(view.dtype) : 0;
  for (Index item = items.begin; item < items.end;) {
    auto* const first = view.address(leading_offset(view, axes, item));
    const Index count = std::min(run - item % run, items.end - item);
    for (Index i = 0; i < count; ++i) visit(item - items.begin + i, first + i * step);
    item += count;
  }
}

// A row runs along the last axis.
inline Index row_count(const View& view) { return leading_count(view.shape, view.rank() - 1); }

template <class Void>
auto* row_address(const BasicView<Void>& view, Index row) {
  return view.address(leading_offset(view, view.rank() - 1, row));
}

// Matrix number `index` of a batch [..., rows, columns].
template <class Void>
auto* matrix_address(const BasicView<Void>& view, Index index) {
  return view.address(leading_offset(view, view.rank() - 2, index));
}

template <class Void>
BasicView<Void> matrix_at(const BasicView<Void>& view, Index index) {
  return {matrix_address(view, index),
          view.dtype,
          {view.shape[-2], view.shape[-1]},
          {view.strides[-2], view.strides[-1]}};
}

// With a new axis before `axis`, along which the data repeats.
template <class Void>
BasicView<Void> with_axis(const BasicView<Void>& view, int axis, Index size = 1) {
  BasicView<Void> result(view.data, view.dtype, {}, {});
  for (int from = 0; from <= view.rank(); ++from) {
    if (from == axis) {
      result.shape.push_back(size);
      result.strides.push_back(0);
    }
    if (from < view.rank()) {
      result.shape.push_back(view.shape[from]);
      result.strides.push_back(view.strides[from]);
    }
  }
  return result;
}

template <class Void>
BasicView<Void> sliced(BasicView<Void> view, int axis, Range range) {
  view.data = view.address(range.begin * view.strides[axis]);
  view.shape[axis] = range.size();
  return view;
}

// [batch, seq, heads * dim] as [batch, heads, seq, dim].
template <class Void>
BasicView<Void> split_heads(const BasicView<Void>& view, Index heads) {
  const Index dim = view.shape[2] / heads;
  return {view.data,
          view.dtype,
          {view.shape[0], heads, view.shape[1], dim},
          {view.strides[0], dim * view.strides[2], view.strides[1], view.strides[2]}};
}

// The same rows in the same order, with leading axes joined wherever the strides allow.
template <class Void>
BasicView<Void> with_joined_rows(const BasicView<Void>& view) {
  BasicView<Void> result(view.data, view.dtype, {1}, {0});
  for (int axis = 0; axis < view.rank() - 1; ++axis) {
    if (view.shape[axis] == 1) continue;
    if (result.shape[-1] == 1 || result.strides[-1] == view.shape[axis] * view.strides[axis]) {
      result.shape[-1] *= view.shape[axis];
      result.strides[-1] = view.strides[axis];
    } else {
      result.shape.push_back(view.shape[axis]);
      result.strides.push_back(view.strides[axis]);
    }
  }
  result.shape.push_back(view.shape[-1]);
  result.strides.push_back(view.strides[-1]);
  return result;
}

}  // namespace attnkit
