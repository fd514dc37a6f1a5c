#pragma once

#include <memory>

#include "attnkit/view.h"

namespace attnkit::bench {

// A view that owns its memory, which starts on a cache line. Copies share it.
struct Tensor {
  // Filled with normally distributed values.
  Tensor(DType type, const Dims& shape, float deviation = 1);

  // Sets the elements at `column` of the last axis to value_of(row). For row-major tensors.
  template <class ValueOf>
  void set_column(std::int64_t column, const ValueOf& value_of) const {
    const std::int64_t width = view.shape[-1];
    const std::int64_t rows = element_count(view.shape) / width;
    for (std::int64_t row = 0; row < rows; ++row) {
      store_element(view.address(row * width + column), view.dtype, value_of(row));
    }
  }

  std::shared_ptr<void> memory;
  MutableView view;
};

}  // namespace attnkit::bench
