#include "ops/right_panels.h"

#include <algorithm>

#include "ops/blocking.h"
#include "ops/convert.h"

namespace attnkit {

RightPanels::Storage::Storage(Arena& arena, Index depth, Index width)
    : panels(arena.take<float>(round_up(depth, kDepthUnit) * std::max(kPackedColumns, width))),
      work(arena.take<float>(Format::work_size(depth, width))),
      upcoming_rows(arena.take<const std::byte*>(std::max(depth, width))) {}

void RightPanels::provide_packed(Index block, Index column, Product& product) const {
  const PackedWeights& weights = *source_.packed;
  product.right = {{weights.panel(block, column), width_}};
  if (column + width_ < source_.columns.end) {
    product.next_right = weights.panel(block, column + width_);
  } else if ((block + 1) * kDepthBlock < source_.depth) {
    product.next_right = weights.panel(block + 1, source_.columns.begin);
  } else {
    product.next_right = product.right.words.data;
  }
}

// Panels are packed in groups, and the next group's source is prefetched while one is in use.
void RightPanels::provide(Index block, Index column, Product& product) {
  if (source_.packed != nullptr) return provide_packed(block, column, product);
  const Range columns = source_.columns;
  // Across rows, one panel would use only a line of each page that it touches.
  const Index slots =
      column_major(source_.matrix) ? std::max<Index>(kPackedColumns / width_, 1) : 1;
  const Index slot = (column - columns.begin) / width_ % slots;
  const Range depth = piece(block, kDepthBlock, source_.depth);
  if (slot == 0) {
    const Range group = intersection({column, column + slots * width_}, columns);
    pack(depth, group);
    const bool wraps = group.end == columns.end;
    const Index next = wraps ? columns.begin : group.end;
    next_group_ = upcoming(intersection({next, next + slots * width_}, columns),
                           piece(block + (wraps ? 1 : 0), kDepthBlock, source_.depth));
  }
  product.right = {{storage_.panels + slot * format_.words(depth.size()) * width_, width_}};
  product.upcoming = next_group_.share(slot, slots);
}

void RightPanels::pack(Range depth, Range columns) const {
  const PackSource source = pack_source(source_.matrix, columns, depth);
  if (source.depth == Depth::along_rows) {
    format_.pack(source.rows, source.depth, 1, {{storage_.panels, width_}}, storage_.work);
    return;
  }
  // A few rows at a time for all the panels, while those rows are in cache.
  const Index panel_words = format_.words(depth.size()) * width_;
  for (Index strip = 0; strip < ceil_div(depth.size(), kDepthUnit); ++strip) {
    const Rows rows = source.rows.slice(piece(strip, kDepthUnit, depth.size()));
    float* first = storage_.panels + format_.words(strip * kDepthUnit) * width_;
    for (Index panel = 0; panel < ceil_div(columns.size(), width_); ++panel) {
      format_.pack(rows.columns(piece(panel, width_, columns.size())), source.depth, 1,
                   {{first + panel * panel_words, width_}}, storage_.work);
    }
  }
}

Upcoming RightPanels::upcoming(Range columns, Range depth) const {
  if (!source_.prefetch || depth.empty()) return {};
  const Rows rows = pack_source(source_.matrix, columns, depth).rows;
  if (rows.step != 1) return {};
  for (Index i = 0; i < rows.count; ++i) storage_.upcoming_rows[i] = rows[i];
  return {storage_.upcoming_rows, rows.count, rows.length * size_of(rows.type)};
}

}  // namespace attnkit
