// From C's structs to the C++ API's, and from exceptions to statuses. Only what C++ types would
// have ruled out is checked here: null pointers, ranks and enumerations.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "attnkit/attention.h"
#include "attnkit/c_api.h"
#include "attnkit/context.h"
#include "core/errors.h"

struct attnkit_context {
  attnkit::Context context;
  // Copies that end in a zero byte.
  std::string backend{context.backend()};
  std::string target{context.target()};
};

namespace attnkit::c_api {

// Keeps the message of the exception in flight.
attnkit_status status_of_current_exception() noexcept;

template <class Body>
attnkit_status guarded(const Body& body) noexcept {
  try {
    body();
    return ATTNKIT_OK;
  } catch (...) {
    return status_of_current_exception();
  }
}

template <class T>
T& at(T* pointer, const char* name) {
  require(pointer != nullptr, name, " is null");
  return *pointer;
}

// Checks `result` first: `make` may have effects, and a failed call must have none.
template <class T, class Make>
attnkit_status give(T* result, const char* name, const Make& make) noexcept {
  return guarded([&] {
    T& destination = at(result, name);
    destination = make();
  });
}

inline const Context& context_of(const attnkit_context* handle) {
  return at(handle, "context").context;
}

template <class List>
auto span_of(const List& list, const char* name) {
  require(list.data != nullptr || list.count == 0, name, " is null, with a count of ", list.count);
  return std::span(list.data, list.count);
}

DType dtype_of(std::int32_t dtype, const char* name);
View view_of(const attnkit_view* view, const char* name);
MutableView view_of(const attnkit_mutable_view* view, const char* name);

template <class CView>
auto optional_view_of(const CView* view, const char* name) {
  return view == nullptr ? std::nullopt : std::optional(view_of(view, name));
}

AttentionOptions options_of(const attnkit_attention_options* options);

}  // namespace attnkit::c_api
