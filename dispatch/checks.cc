#include "dispatch/checks.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "dispatch/overlap.h"

namespace attnkit {

void check_view(std::string_view name, const View& view) {
  if (view.dtype > DType::boolean) fail(ErrorCode::invalid_type, name, " has an unknown type");
  require(view.strides.rank() == view.rank(), name, " has shape ", view.shape, " but strides ",
          view.strides, "; each axis needs one stride");
  try {
    if (element_count(view.shape) == 0) return;
  } catch (const Error& error) {
    fail(error.code(), name, ": ", error.what());
  }
  for (int axis = 0; axis < view.rank(); ++axis) {
    Index reach = 0;
    const bool overflow = __builtin_mul_overflow(view.shape[axis] - 1, view.strides[axis], &reach);
    require(!overflow && -kMaxElements <= reach && reach <= kMaxElements, name, " has shape ",
            view.shape, " and strides ", view.strides,
            ", which reach past the limit of 2^48 elements");
  }
  require(view.data != nullptr, name, " has shape ", view.shape, " but its data is null");
  require(reinterpret_cast<std::uintptr_t>(view.data) % size_of(view.dtype) == 0, name,
          " is not aligned: ", view.dtype, " data must start at a multiple of ",
          size_of(view.dtype), " bytes");
}

void check_floats(std::string_view name, const View& view) {
  if (view.dtype >= DType::boolean) {
    fail(ErrorCode::invalid_type, name, " is ", view.dtype, " but must be f32, bf16 or f16");
  }
  check_view(name, view);
}

void check_floats(std::string_view name, const View& view, std::string_view axes) {
  check_floats(name, view);
  require(view.rank() == std::ranges::count(axes, ',') + 1, name, " has shape ", view.shape,
          " but must be [", axes, "]");
}

void check_shape(std::string_view name, const View& view, const Dims& needed) {
  require(view.shape == needed, name, " has shape ", view.shape, " but must be ", needed);
}

void check_output(std::string_view name, const MutableView& view, const Dims& needed) {
  check_floats(name, view);
  check_shape(name, view, needed);
  require(!may_overlap_itself(view), name, " has shape ", view.shape, " and strides ", view.strides,
          ", so its elements overlap; an output needs its own memory for each");
}

void check_lse_type(std::string_view name, const View& view) {
  if (view.dtype != DType::f32) {
    fail(ErrorCode::invalid_type, name, " is ", view.dtype, " but must be f32");
  }
}

void check_bias(std::string_view name, const std::optional<View>& bias, Index size) {
  if (!bias) return;
  check_floats(name, *bias);
  check_shape(name, *bias, {size});
}

void check_apart(std::string_view output_name, const View& output, std::string_view input_name,
                 const View& input) {
  require(!may_overlap(output, input), output_name, " overlaps ", input_name,
          " in memory; an output needs memory of its own");
}

void check_starts(std::string_view name, std::span<const Index> starts, Index tokens) {
  require(!starts.empty(), name, " is empty but needs batch + 1 offsets");
  require(starts.front() == 0, name, " begins with ", starts.front(), " but must begin with 0");
  for (std::size_t i = 1; i < starts.size(); ++i) {
    require(starts[i] >= starts[i - 1], name, "[", i, "] is ", starts[i],
            " but must be at least the offset before it, ", starts[i - 1]);
  }
  require(starts.back() == tokens, name, " ends with ", starts.back(),
          " but must end with the number of tokens, ", tokens);
}

View broadcast_to(std::string_view name, const View& view, const Dims& shape) {
  View result(view.data, view.dtype, shape, shape);
  bool fits = view.rank() <= shape.rank();
  for (int axis = -1; axis >= -shape.rank(); --axis) {
    const bool repeats = -axis > view.rank() || view.shape[axis] == 1;
    fits = fits && (repeats || view.shape[axis] == shape[axis]);
    result.strides[axis] = repeats ? 0 : view.strides[axis];
  }
  require(fits, name, " has shape ", view.shape, ", which does not broadcast to ", shape);
  return tidy(result);
}

}  // namespace attnkit
