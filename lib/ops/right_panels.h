// Where a GEMM task gets its right operand: from packed weights, by packing, or where it lies.
#pragma once

#include "core/buffer.h"
#include "core/kernel_set.h"
#include "ops/blocking/gemm.h"
#include "ops/packed_weights.h"

namespace attnkit {

class RightPanels {
 public:
  struct Storage {
    // For groups of up to `depth`, which is 0 if nothing will be packed, and `columns`.
    Storage(Arena& arena, Index depth, Index columns, Index width);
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
    Index depth_block;
    Index group_columns;
    bool prefetches;
    bool prefetches_columns;  // only with Packing::never
    Index passes;             // over each group of panels
    Packing packing;
  };

  RightPanels(const Source& source, const Format& format, Index width, const Storage& storage)
      : source_(source), format_(format), width_(width), storage_(storage) {}

  // Makes ready a group of panels from `column` on, and returns their columns. Call it in order.
  Range move_to(Index block, Index column);
  // Gives `product` the panels of some of those columns, and what to prefetch.
  void provide(Range columns, Index pass, Product& product) const;

 private:
  float* panel(Index column) const { return panels_ + words_ * (column - group_.begin); }
  void pack(Range depth) const;
  Upcoming upcoming(Range columns, Range depth) const;

  Source source_;
  const Format& format_;
  Index width_;
  const Storage& storage_;
  Range group_;
  Matrix unpacked_;  // the group where it lies, if it is left for the tiles to read
  Index words_ = 0;  // of one column
  float* panels_ = nullptr;
  float* next_panels_ = nullptr;
  Upcoming next_rows_;  // that the next group is packed from
};

}  // namespace attnkit
