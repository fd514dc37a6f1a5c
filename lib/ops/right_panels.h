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
    bool reused;    // by several slices of rows
  };

  RightPanels(const Source& source, const Format& format, Index width, const Storage& storage)
      : source_(source), format_(format), width_(width), storage_(storage) {}

  // Makes ready some panels from `column` on, and returns their columns. Call it in order.
  Range move_to(Index block, Index column);
  // Gives `product` one of those panels and what to prefetch, on one of some passes over them.
  void provide(Index column, Index pass, Index passes, Product& product) const;

 private:
  float* panel(Index column) const;
  void pack(Range depth, Range columns) const;
  Upcoming upcoming(Range columns, Range depth) const;

  Source source_;
  const Format& format_;
  Index width_;
  const Storage& storage_;
  Index block_ = 0;
  Range group_;
  Upcoming next_group_;
};

}  // namespace attnkit
