#include "onednn/runtime.h"

#include <omp.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "onednn/tensors.h"

namespace attnkit::onednn {

void add_layout(Key& key, const View& view) {
  key.push_back(std::to_underlying(view.dtype));
  key.push_back(view.rank());
  key.append_range(view.shape);
  key.append_range(view.strides);
}

dnnl::primitive_attr primitive_attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

bool is_optimized(const dnnl::primitive_desc& descriptor) {
  return descriptor && !std::string_view(descriptor.impl_info_str()).starts_with("ref");
}

Runtime::Runtime(int threads) : threads_(threads) {
  for (const DType type : {DType::bf16, DType::f16}) {
    const dnnl::memory::desc matrix = describe({nullptr, type, {64, 64}});
    const dnnl::matmul::primitive_desc probe(engine, matrix, matrix, matrix, primitive_attributes(),
                                             /*allow_empty=*/true);
    if (is_optimized(probe)) native_types_.push_back(type);
  }
}

DType Runtime::operand_type(DType first, DType second) const {
  return first == second && std::ranges::count(native_types_, first) > 0 ? first : DType::f32;
}

dnnl::memory Runtime::memory_of(const View& view) const {
  return {describe(view), engine, handle_of(view)};
}

void Runtime::execute(const Primitive& primitive, Arguments arguments) {
  Scratch scratch(*this);
  void* scratchpad = scratch.bytes(static_cast<Index>(primitive.scratchpad.get_size()));
  arguments[DNNL_ARG_SCRATCHPAD] = {primitive.scratchpad, engine, scratchpad};
  primitive.code.execute(stream, arguments);
  stream.wait();
}

Runtime::ThreadCount::ThreadCount(int threads) : previous_(omp_get_max_threads()) {
  omp_set_num_threads(threads);
}

Runtime::ThreadCount::~ThreadCount() { omp_set_num_threads(previous_); }

void* Scratch::bytes(Index count) {
  if (runtime_.buffers_in_use_ == runtime_.buffers_.size()) runtime_.buffers_.emplace_back();
  dnnl::memory& buffer = runtime_.buffers_[runtime_.buffers_in_use_];
  if (!buffer || std::cmp_less(buffer.get_desc().get_size(), count)) {
    buffer = {describe({nullptr, DType::boolean, {std::max<Index>(count, 1)}}), runtime_.engine};
  }
  ++runtime_.buffers_in_use_;
  return buffer.get_data_handle();
}

MutableView Scratch::tensor(DType type, const Dims& shape) {
  return {bytes(element_count(shape) * size_of(type)), type, shape};
}

MutableView Scratch::copy_of(const View& view, DType type) {
  const MutableView result = tensor(type, view.shape);
  copy(view, result);
  return result;
}

View Scratch::readable(const View& view, DType type) {
  if (view.dtype == type && is_plain(view)) return view;
  const bool by_columns = view.rank() > 1 && view.strides[-2] == 1;
  return by_columns ? copy_of(view.transposed(), type).transposed() : copy_of(view, type);
}

}  // namespace attnkit::onednn
