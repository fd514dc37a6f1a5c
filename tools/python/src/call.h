// One call from Python: its arrays as views, its outputs, and what autograd must be told.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "attnkit/attnkit.h"

namespace attnkit::python {

namespace nb = nanobind;

// Other Python threads run during `work`, which must not touch Python objects.
void without_gil(const std::function<void()>& work);

// Of a new output tensor. It can follow the first input's only if the two have the same shape.
enum class Layout : std::uint8_t { row_major, like_first_input };

class Call {
 public:
  explicit Call(Layout layout = Layout::row_major) : layout_(layout) {}

  // The first input decides whether new outputs are arrays or tensors, and their type.
  View input(nb::handle array, const char* name);
  std::optional<View> optional_input(nb::handle array, const char* name);
  // Records that the result depends on `value`, in case it is a tensor that requires a gradient.
  void depend_on(nb::handle value);
  const std::vector<nb::object>& differentiable() const { return differentiable_; }
  bool first_input_is_empty() const { return element_count(first_.shape) == 0; }

  // `out`, or a new array of this shape if `out` is None.
  MutableView output(nb::handle out, const Dims& shape);
  MutableView lse_output(const Dims& shape);

  // `chosen`, or else PyTorch's threads if the call has a tensor, or else the process's one pool.
  Context context(const std::optional<Context>& chosen) const;

  // Runs `work` without the GIL. Returns None, the output, or (output, lse).
  nb::object run(const std::function<void()>& work);

 private:
  MutableView new_output(const Dims& shape);

  Layout layout_;
  View first_;
  std::vector<nb::object> inputs_;  // keeps the views' memory alive
  std::vector<nb::object> differentiable_;
  nb::object out_ = nb::none();
  nb::object lse_;
  bool out_is_callers_ = false;
  bool has_tensor_ = false;
  bool forward_mode_ = false;  // tensors may carry tangents
};

}  // namespace attnkit::python
