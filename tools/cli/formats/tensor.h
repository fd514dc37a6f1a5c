// Row-major tensors that keep their memory alive.
#pragma once

#include <memory>

#include "attnkit/view.h"

namespace attnkit::cli {

struct Tensor {
  View view;
  std::shared_ptr<const void> owner;
};

struct MutableTensor {
  // Uninitialised. Refuses a tensor that is larger than the machine's memory.
  MutableTensor(DType type, const Dims& shape);

  Tensor frozen() const { return {view, owner}; }
  void set(std::int64_t index, float value) const {
    store_element(view.address(index), view.dtype, value);
  }

  MutableView view;
  std::shared_ptr<void> owner;
};

inline float element(const View& row_major, std::int64_t index) {
  return load_element(row_major.address(index), row_major.dtype);
}

// `value_at` takes a row-major index.
template <class Function>
Tensor tabulate(DType type, const Dims& shape, Function value_at) {
  const MutableTensor tensor(type, shape);
  const std::int64_t count = element_count(shape);
  for (std::int64_t i = 0; i < count; ++i) tensor.set(i, value_at(i));
  return tensor.frozen();
}

}  // namespace attnkit::cli
