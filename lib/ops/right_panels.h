// Where a GEMM task gets its right operand: from packed weights, or by packing as it goes.
#pragma once

#include "core/buffer.h"
#include "core/kernel_set.h"
#include "ops/packed_weights.h"

namespace attnkit {

class RightPanels {
 public:
  struct Storage {
    // For blocks of up to `depth`; 0 if nothing will be packed.
    Storage(Arena& arena, Index depth, Index width);
    float* panels;
    float* work;
    const std::byte** upcoming_rows;
  };

  // The task's `columns` of `packed`, or if that is null of `matrix`, which is [n, k].
  struct Source {
    const PackedWeights* packed;
    View matrix;
    Range columns;
    Index depth;
    bool prefetch;  // of a matrix
  };

  RightPanels(const Source& source, const Format& format, Index width, const Storage& storage)
      : source_(source), format_(format), width_(width), storage_(storage) {}

  // Gives `product` its panel and what to prefetch. Call it for the columns in order.
  void provide(Index block, Index column, Product& product);

 private:
  void provide_packed(Index block, Index column, Product& product) const;
  void pack(Range depth, Range columns) const;
  Upcoming upcoming(Range columns, Range depth) const;

  const Source& source_;
  const Format& format_;
  Index width_;
  const Storage& storage_;
  Upcoming next_group_;
};

}  // namespace attnkit
