#include "options.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <string>
#include <string_view>

namespace attnkit::python {
namespace {

[[noreturn]] void refuse(ErrorCode code, std::string_view name, nb::handle value,
                         std::string_view needed) {
  PyErr_Clear();
  const nb::str shown(nb::module_::import_("reprlib").attr("repr")(value));
  throw Error(code,
              std::string(name) + " must be " + std::string(needed) + ", not " + shown.c_str());
}

// Arrays and tensors become Python numbers or lists.
nb::object plain(nb::handle value) {
  const bool built_in = nb::isinstance<nb::int_>(value) || nb::isinstance<nb::tuple>(value) ||
                        nb::isinstance<nb::list>(value);  // a failed look-up is slow
  const bool has_elements = !built_in && nb::hasattr(value, "tolist");
  return has_elements ? value.attr("tolist")() : nb::borrow(value);
}

std::int64_t integer(nb::handle value, std::string_view name) {
  const nb::object index = nb::steal(PyNumber_Index(value.ptr()));
  if (!index.is_valid()) refuse(ErrorCode::invalid_type, name, value, "made of integers");
  std::int64_t result = 0;
  if (!nb::try_cast(index, result)) {
    refuse(ErrorCode::invalid_argument, name, value, "within 64 bits");
  }
  return result;
}

float real(nb::handle value, std::string_view name) {
  const double result = PyFloat_AsDouble(value.ptr());
  if (PyErr_Occurred() != nullptr) refuse(ErrorCode::invalid_type, name, value, "a real number");
  return static_cast<float>(result);
}

template <class T>
std::vector<T> list_of(nb::handle values, std::string_view name,
                       T (*convert)(nb::handle, std::string_view)) {
  const nb::object items = plain(values);
  if (PySequence_Check(items.ptr()) == 0) {
    refuse(ErrorCode::invalid_type, name, values, "a sequence of numbers");
  }
  std::vector<T> result;
  for (const nb::handle item : items) result.push_back(convert(item, name));
  return result;
}

// The library would take an empty list for an option that is not given.
template <class T>
std::vector<T> option_list(const Call& call, nb::handle values, std::string_view name,
                           T (*convert)(nb::handle, std::string_view)) {
  std::vector<T> result = list_of(values, name, convert);
  if (result.empty() && !call.first_input_is_empty()) {
    refuse(ErrorCode::invalid_argument, name, values, "None or hold values");
  }
  return result;
}

Window window_of(nb::handle value) {
  constexpr std::string_view kNeeded = "a pair (left, right)";
  const nb::object sides = plain(value);
  if (PySequence_Check(sides.ptr()) == 0) refuse(ErrorCode::invalid_type, "window", value, kNeeded);
  if (nb::len(sides) != 2) refuse(ErrorCode::invalid_argument, "window", value, kNeeded);
  const auto side = [](const nb::object& size) -> std::optional<std::int64_t> {
    return size.is_none() ? std::nullopt : std::optional(integer(size, "window"));
  };
  return {side(sides[0]), side(sides[1])};
}

bool is_text(nb::handle value, std::string_view text) {
  return nb::isinstance<nb::str>(value) && nb::cast<std::string_view>(value) == text;
}

Precision precision_of(nb::handle value) {
  if (is_text(value, "exact")) return Precision::exact;
  if (is_text(value, "fast")) return Precision::fast;
  refuse(ErrorCode::invalid_argument, "precision", value, "'exact' or 'fast'");
}

bool flag(nb::handle value) { return static_cast<bool>(nb::bool_(value)); }

}  // namespace

std::vector<std::int64_t> integers(nb::handle values, const char* name) {
  return list_of(values, name, integer);
}

Dims without_last_axis(const Dims& shape) {
  return std::span(shape.begin(), std::max(shape.rank() - 1, 0));
}

Keywords::Keywords(Call& call, const nb::kwargs& keywords, TakesContext takes_context,
                   const Dims& shape, const std::optional<Dims>& lse_shape) {
  nb::handle out = Py_None;
  bool return_lse = false;
  for (const auto [key, value] : keywords) {
    const auto name = nb::cast<std::string_view>(key);
    if (name == "out") {
      out = value;
    } else if (name == "return_lse") {
      return_lse = flag(value);
    } else if (name != "context") {
      set_option(call, name, value);
    } else if (!value.is_none()) {
      if (takes_context == TakesContext::no) {
        throw nb::type_error("this object runs in the context that its constructor was given");
      }
      if (!nb::isinstance<Context>(value)) {
        refuse(ErrorCode::invalid_type, name, value, "an attnkit.Context");
      }
      context_ = nb::cast<Context>(value);
    }
  }
  out_ = call.output(out, shape);
  if (return_lse) options_.lse = call.lse_output(lse_shape.value_or(without_last_axis(shape)));
}

void Keywords::set_option(Call& call, std::string_view name, nb::handle value) {
  const bool given = !value.is_none();
  if (name == "mask") {
    options_.mask = call.optional_input(value, "mask");
    return;
  }
  call.depend_on(value);
  if (name == "scale") {
    if (given) options_.scale = real(value, name);
  } else if (name == "causal") {
    options_.causal = flag(value);
  } else if (name == "align") {
    if (given) set_align(value);
  } else if (name == "window") {
    if (given) options_.window = window_of(value);
  } else if (name == "softcap") {
    if (given) options_.softcap = real(value, name);
  } else if (name == "alibi_slopes") {
    if (given) options_.alibi_slopes = alibi_slopes_ = option_list(call, value, name, real);
  } else if (name == "sinks") {
    if (given) options_.sinks = sinks_ = option_list(call, value, name, real);
  } else if (name == "kv_lens") {
    if (given) options_.kv_lens = kv_lens_ = option_list(call, value, name, integer);
  } else if (name == "precision") {
    options_.precision = precision_of(value);
  } else {
    throw Error(ErrorCode::invalid_type, "attention has no option '" + std::string(name) + "'");
  }
}

void Keywords::set_align(nb::handle value) {
  if (is_text(value, "top_left")) {
    options_.align = Align::top_left;
  } else if (is_text(value, "bottom_right")) {
    options_.align = Align::bottom_right;
  } else if (nb::isinstance<nb::str>(value)) {
    refuse(ErrorCode::invalid_argument, "align", value,
           "'top_left', 'bottom_right', an offset or one offset for each sequence");
  } else if (const nb::object offsets = plain(value); PySequence_Check(offsets.ptr()) == 0) {
    options_.align = integer(offsets, "align");
  } else {
    offsets_ = integers(offsets, "align");
    options_.align = std::span<const std::int64_t>(offsets_);
  }
}

}  // namespace attnkit::python
