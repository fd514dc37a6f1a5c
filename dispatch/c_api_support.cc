#include "dispatch/c_api_support.h"

#include <array>
#include <cstdio>
#include <exception>
#include <new>

namespace attnkit::c_api {
namespace {

static_assert(ATTNKIT_MAX_RANK == kMaxRank);
static_assert(DType{ATTNKIT_F32} == DType::f32 && DType{ATTNKIT_BF16} == DType::bf16 &&
              DType{ATTNKIT_F16} == DType::f16 && DType{ATTNKIT_BOOL} == DType::boolean);

// Of a fixed size, so that keeping a message cannot fail.
thread_local std::array<char, 1024> last_error{};

attnkit_status keep(attnkit_status status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

attnkit_status status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument:
      return ATTNKIT_INVALID_ARGUMENT;
    case ErrorCode::invalid_type:
      return ATTNKIT_INVALID_TYPE;
    case ErrorCode::unsupported:
      return ATTNKIT_UNSUPPORTED;
    case ErrorCode::out_of_resources:
      return ATTNKIT_OUT_OF_RESOURCES;
    case ErrorCode::cache_full:
      return ATTNKIT_CACHE_FULL;
  }
  return ATTNKIT_UNEXPECTED;
}

template <class CppView, class CView>
CppView convert(const CView& view, const char* name) {
  require(view.rank >= 0 && view.rank <= kMaxRank, name, " has a rank of ", view.rank,
          "; it must be 0 to ", kMaxRank);
  const auto rank = static_cast<std::size_t>(view.rank);
  const Dims shape(std::span(view.shape, rank));
  const DType dtype = dtype_of(view.dtype, name);
  if (view.strides != nullptr) return {view.data, dtype, shape, std::span(view.strides, rank)};
  try {
    return {view.data, dtype, shape};
  } catch (const Error& error) {
    fail(error.code(), name, ": ", error.what());
  }
}

template <class T>
std::optional<T> optional_of(const T* value) {
  return value == nullptr ? std::nullopt : std::optional(*value);
}

Alignment alignment_of(const attnkit_attention_options& options) {
  const auto offsets = span_of(options.offsets, "offsets");
  if (options.align == ATTNKIT_ALIGN_UNSET) {
    if (offsets.empty()) return {};
    return offsets.size() == 1 ? Alignment(offsets[0]) : Alignment(offsets);
  }
  require(options.align == ATTNKIT_TOP_LEFT || options.align == ATTNKIT_BOTTOM_RIGHT, "align is ",
          options.align, "; it must be 0, ATTNKIT_TOP_LEFT or ATTNKIT_BOTTOM_RIGHT");
  require(offsets.empty(), "both align and offsets are given; give one");
  return options.align == ATTNKIT_TOP_LEFT ? Align::top_left : Align::bottom_right;
}

}  // namespace

attnkit_status status_of_current_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return keep(status_of(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return keep(ATTNKIT_OUT_OF_RESOURCES, "out of memory");
  } catch (const std::exception& error) {
    return keep(ATTNKIT_UNEXPECTED, error.what());
  } catch (...) {
    return keep(ATTNKIT_UNEXPECTED, "an exception of an unknown type");
  }
}

DType dtype_of(std::int32_t dtype, const char* name) {
  if (dtype < ATTNKIT_F32 || dtype > ATTNKIT_BOOL) {
    fail(ErrorCode::invalid_type, name, " has a dtype of ", dtype,
         "; it must be ATTNKIT_F32, ATTNKIT_BF16, ATTNKIT_F16 or ATTNKIT_BOOL");
  }
  return static_cast<DType>(dtype);
}

View view_of(const attnkit_view* view, const char* name) {
  return convert<View>(at(view, name), name);
}

MutableView view_of(const attnkit_mutable_view* view, const char* name) {
  return convert<MutableView>(at(view, name), name);
}

AttentionOptions options_of(const attnkit_attention_options* options) {
  if (options == nullptr) return {};
  require(options->precision == ATTNKIT_EXACT || options->precision == ATTNKIT_FAST,
          "precision is ", options->precision, "; it must be ATTNKIT_EXACT or ATTNKIT_FAST");
  return {.scale = optional_of(options->scale),
          .causal = options->causal != 0,
          .align = alignment_of(*options),
          .window = {optional_of(options->window_left), optional_of(options->window_right)},
          .mask = optional_view_of(options->mask, "mask"),
          .softcap = optional_of(options->softcap),
          .alibi_slopes = span_of(options->alibi_slopes, "alibi_slopes"),
          .sinks = span_of(options->sinks, "sinks"),
          .kv_lens = span_of(options->kv_lens, "kv_lens"),
          .precision = options->precision == ATTNKIT_FAST ? Precision::fast : Precision::exact,
          .lse = optional_view_of(options->lse, "lse")};
}

}  // namespace attnkit::c_api

const char* attnkit_last_error() { return attnkit::c_api::last_error.data(); }
