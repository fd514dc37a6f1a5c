#include "onednn/tensors.h"

#include <hwy/base.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/errors.h"
#include "core/layout.h"

namespace attnkit::onednn {
namespace {

// Calls visit(T()) with the C++ type of a floating-point DType.
template <class Visit>
auto with_element_type(DType type, const Visit& visit) {
  if (type == DType::bf16) return visit(hwy::bfloat16_t());
  if (type == DType::f16) return visit(hwy::float16_t());
  return visit(float());
}

template <class From, class To>
void copy_rows(const View& from, const MutableView& to) {
  const Index rows = row_count(from);
  const Index width = from.shape[-1];
  const Index from_step = from.strides[-1];
  const Index to_step = to.strides[-1];
#pragma omp parallel for if (rows * width > 16384)
  for (Index row = 0; row < rows; ++row) {
    const auto* source = reinterpret_cast<const From*>(row_address(from, row));
    auto* target = reinterpret_cast<To*>(row_address(to, row));
    for (Index column = 0; column < width; ++column) {
      const auto value = hwy::ConvertScalarTo<float>(source[column * from_step]);
      target[column * to_step] = hwy::ConvertScalarTo<To>(value);
    }
  }
}

// An axis of size 1 may come with any stride, but oneDNN recognises layouts by all of them.
Dims canonical_strides(const View& view) {
  Dims strides = view.strides;
  Index extent = 1;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (view.shape[axis] == 1) strides[axis] = extent;
    extent = std::max(extent, view.shape[axis] * strides[axis]);
  }
  return strides;
}

dnnl::memory::data_type data_type_of(DType type) {
  using Type = dnnl::memory::data_type;
  if (type == DType::boolean) return Type::u8;
  if (type == DType::f32) return Type::f32;
  return type == DType::bf16 ? Type::bf16 : Type::f16;
}

constexpr Index kMaxIndex = std::numeric_limits<std::int32_t>::max();

}  // namespace

void require_small(std::initializer_list<View> views) {
  for (const View& view : views) {
    if (element_count(view.shape) > kMaxIndex) {
      fail(ErrorCode::unsupported, "the oneDNN backend takes tensors of under 2^31 elements, not ",
           view.shape);
    }
  }
}

bool is_plain(const View& view) {
  const Dims strides = canonical_strides(view);
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 1) continue;
    if (strides[axis] <= 0 || strides[axis] * view.shape[axis] > kMaxIndex) return false;
    for (int outer = 0; outer < view.rank(); ++outer) {
      if (outer == axis || view.shape[outer] == 1 || strides[outer] < strides[axis]) continue;
      if (strides[outer] < strides[axis] * view.shape[axis]) return false;
    }
  }
  return strides[-1] == 1 || (view.rank() > 1 && strides[-2] == 1);
}

bool has_contiguous_rows(const View& view) {
  return is_plain(view) && canonical_strides(view)[-1] == 1;
}

bool is_row_major(const View& view) {
  return std::ranges::equal(canonical_strides(view), row_major_strides(view.shape));
}

dnnl::memory::desc describe(const View& view) {
  const Dims strides = canonical_strides(view);
  return {dnnl::memory::dims(view.shape.begin(), view.shape.end()), data_type_of(view.dtype),
          dnnl::memory::dims(strides.begin(), strides.end())};
}

// oneDNN has no read-only handle.
void* handle_of(const View& view) { return const_cast<void*>(view.data); }

View without_repeats(View view, int axes) {
  for (int axis = 0; axis < axes; ++axis) {
    if (view.strides[axis] == 0) view.shape[axis] = std::min<Index>(view.shape[axis], 1);
  }
  return view;
}

View repeated(View view, const Dims& shape) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (view.shape[axis] == 1) view.strides[axis] = 0;
  }
  view.shape = shape;
  return view;
}

View zeros(const Dims& shape) {
  static constexpr float kZero = 0;
  View view(&kZero, shape);
  for (int axis = 0; axis < shape.rank(); ++axis) view.strides[axis] = 0;
  return view;
}

void copy(const View& from, const MutableView& to) {
  with_element_type(from.dtype, [&]<class From>(From) {
    with_element_type(to.dtype, [&]<class To>(To) { copy_rows<From, To>(from, to); });
  });
}

bool is_finite_row(const View& view, Index row) {
  return with_element_type(view.dtype, [&]<class T>(T) {
    const auto* values = reinterpret_cast<const T*>(row_address(view, row));
    const Index width = view.shape[-1];
    const Index step = view.strides[-1];
    int others = 0;  // an integer with no early exit, so that the loop becomes vector code
    for (Index column = 0; column < width; ++column) {
      const float size = std::abs(hwy::ConvertScalarTo<float>(values[column * step]));
      others |= size <= std::numeric_limits<float>::max() ? 0 : 1;
    }
    return others == 0;
  });
}

}  // namespace attnkit::onednn
