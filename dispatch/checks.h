// The checks that every entry point is made of. Each names the argument that it refuses.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "attnkit/view.h"
#include "core/errors.h"
#include "core/index.h"

namespace attnkit {

// Sizes and reach within the limits, and an aligned pointer. Any element type will do.
void check_view(std::string_view name, const View& view);
// The same, for a floating-point tensor.
void check_floats(std::string_view name, const View& view);
// The same, with one axis for each comma-separated name in `axes`.
void check_floats(std::string_view name, const View& view, std::string_view axes);
void check_shape(std::string_view name, const View& view, const Dims& needed);
// A floating-point tensor of the needed shape whose elements are all distinct.
void check_output(std::string_view name, const MutableView& view, const Dims& needed);
void check_lse_type(std::string_view name, const View& view);
void check_bias(std::string_view name, const std::optional<View>& bias, Index size);
void check_apart(std::string_view output_name, const View& output, std::string_view input_name,
                 const View& input);
// Offsets that rise from 0 to `tokens`.
void check_starts(std::string_view name, std::span<const Index> starts, Index tokens);

// NumPy's rule: axes line up from the right, and those of size 1 repeat.
View broadcast_to(std::string_view name, const View& view, const Dims& shape);

// The same view, with the strides that are never used (of empty tensors, and of axes of size 1) set
// to 0. Callers may pass anything there.
template <class Void>
BasicView<Void> tidy(BasicView<Void> view) {
  const bool empty = std::ranges::contains(view.shape, 0);
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (empty || view.shape[axis] == 1) view.strides[axis] = 0;
  }
  if (view.rank() > 0 && (empty || view.shape[-1] == 1)) view.strides[-1] = empty ? 0 : 1;
  return view;
}

template <class Void>
std::optional<BasicView<Void>> tidy(const std::optional<BasicView<Void>>& view) {
  return view ? std::optional(tidy(*view)) : std::nullopt;
}

template <class T>
View bytes_of(std::span<const T> values) {
  return {values.data(), DType::boolean, {static_cast<Index>(values.size_bytes())}, {1}};
}

inline Dims without_last_axis(const Dims& shape) {
  return std::span(shape.begin(), shape.end() - 1);
}

}  // namespace attnkit
