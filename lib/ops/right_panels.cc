#include "ops/right_panels.h"

#include <algorithm>

#include "ops/blocking.h"
#include "ops/convert.h"

namespace attnkit {

RightPanels::Storage::Storage(Arena& arena, Index depth, Index width)
    : panels(
          arena.take<float>(round_up(depth, kDepthUnit) * std::max(packed_columns(true), width))),
      work(arena.take<float>(Format::work_size(depth, width))),
      upcoming_rows(arena.take<const std::byte*>(std::max(depth, width))) {}

// Panels are packed in groups, and the next group's source is prefetched while one is in use.
Range RightPanels::move_to(Index block, Index column) {
  const Range columns = source_.columns;
  block_ = block;
  if (source_.packed != nullptr && !source_.reused) return group_ = columns;
  // Across rows, one panel would use only a line of each page that it touches.
  const bool several = source_.reused || column_major(source_.matrix);
  const Index size = several ? std::max(packed_columns(source_.prefetch), width_) : width_;
  group_ = intersection({column, column + size}, columns);
  if (source_.packed != nullptr) return group_;
  pack(piece(block, kDepthBlock, source_.depth), group_);
  const bool wraps = group_.end == columns.end;
  const Index next = wraps ? columns.begin : group_.end;
  next_group_ = upcoming(intersection({next, next + size}, columns),
                         piece(block + (wraps ? 1 : 0), kDepthBlock, source_.depth));
  return group_;
}

float* RightPanels::panel(Index column) const {
  if (source_.packed != nullptr) return source_.packed->panel(block_, column);
  const Index depth = piece(block_, kDepthBlock, source_.depth).size();
  return storage_.panels + format_.words(depth) * (column - group_.begin);
}

void RightPanels::provide(Index column, Index pass, Index passes, Product& product) const {
  product.right = {{panel(column), width_}};
  const bool ends_group = column + width_ >= group_.end;
  product.next_right = panel(ends_group ? group_.begin : column + width_);
  if (source_.packed == nullptr) {
    const Index panels = ceil_div(group_.size(), width_);
    product.upcoming =
        next_group_.share(pass * panels + (column - group_.begin) / width_, passes * panels);
  } else if (ends_group && pass + 1 == passes) {
    if (group_.end < source_.columns.end)
      product.next_right = panel(group_.end);
    else if ((block_ + 1) * kDepthBlock < source_.depth)
      product.next_right = source_.packed->panel(block_ + 1, source_.columns.begin);
  }
}

void RightPanels::pack(Range depth, Range columns) const {
  const PackSource source = pack_source(source_.matrix, columns, depth);
  if (source.depth == Depth::along_rows) {
    for (Index first = 0; first < columns.size(); first += width_) {
      format_.pack(source.rows.slice({first, std::min(first + width_, columns.size())}),
                   source.depth, 1, {{panel(columns.begin + first), width_}}, storage_.work);
    }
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
  return rows.step == 1 ? rows.upcoming(storage_.upcoming_rows) : Upcoming();
}

}  // namespace attnkit
