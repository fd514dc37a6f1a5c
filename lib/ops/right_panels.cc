#include "ops/right_panels.h"

#include <algorithm>

#include "ops/convert.h"

namespace attnkit {

RightPanels::Storage::Storage(Arena& arena, Index depth, Index columns, Index width) {
  panels = arena.take<float>(round_up(depth, kDepthUnit) * columns);
  work = arena.take<float>(Format::work_size(depth, width));
  upcoming_rows = arena.take<const std::byte*>(std::max(depth, columns));
}

Range RightPanels::move_to(Index block, Index column) {
  const Range columns = source_.columns;
  const Index size = source_.group_columns;
  const Range depth = piece(block, source_.depth_block, source_.depth);
  group_ = intersection({column, column + size}, columns);
  // Tiles read whole panels, so a last partial one is a group of its own, and is packed here.
  const bool left_to_tiles = source_.packing != Packing::beforehand && group_.size() >= width_;
  if (left_to_tiles) group_.end = column + round_down(group_.size(), width_);
  words_ = format_.words(depth.size());
  const bool wraps = group_.end == columns.end;
  const Index next_column = wraps ? columns.begin : group_.end;
  const Index next_block = wraps ? block + 1 : block;
  const Range next_depth = piece(next_block, source_.depth_block, source_.depth);

  if (const PackedWeights* packed = source_.packed) {
    panels_ = packed->panel(block, column);
    next_panels_ = next_depth.empty() ? panels_ : packed->panel(next_block, next_column);
    return group_;
  }
  panels_ = next_panels_ = storage_.panels;
  unpacked_ = left_to_tiles ? as_matrix(pack_source(source_.matrix, group_, depth).rows) : Matrix{};
  if (!left_to_tiles) {
    pack(depth);
  } else if (source_.prefetches_columns) {
    next_panels_ = unpacked_[depth.end < source_.depth ? depth.size() : 0];
  }
  next_rows_ = upcoming(intersection({next_column, next_column + size}, columns), next_depth);
  return group_;
}

void RightPanels::provide(Range columns, Index pass, Product& product) const {
  product.panels.count = ceil_div(columns.size(), width_);
  if (columns.begin == group_.begin) product.upcoming = next_rows_.share(pass, source_.passes);
  if (unpacked_.data != nullptr) {
    const Matrix rows = unpacked_.from(0, columns.begin - group_.begin);
    if (source_.packing == Packing::never) {
      product.right = {rows};
      if (source_.prefetches_columns) product.next_right = next_panels_;
      product.panels.right_gap = width_;
      return;
    }
    if (pass == 0) product.unpacked = rows;
    if (source_.passes == 1) {  // each panel takes the last one's place in L1
      product.right = {{panels_, width_}};
      product.next_right = panels_;
      return;
    }
  }
  product.right = {{panel(columns.begin), width_}};
  product.panels.right_gap = words_ * width_;
  if (columns.end < group_.end) {
    product.next_right = panel(columns.end);
  } else {
    product.next_right = pass + 1 < source_.passes ? panels_ : next_panels_;
  }
}

void RightPanels::pack(Range depth) const {
  const PackSource source = pack_source(source_.matrix, group_, depth);
  const bool along = source.depth == Depth::along_rows;
  // Across rows, a few of them at a time go to all the panels, while they are in cache.
  const Index strip_size = along ? depth.size() : kDepthUnit;
  for (Index first = 0; first < depth.size(); first += strip_size) {
    const Range strip = {first, std::min(first + strip_size, depth.size())};
    const Index offset = format_.words(first) * width_;
    for (Index column = 0; column < group_.size(); column += width_) {
      const Range lanes = {column, std::min(column + width_, group_.size())};
      format_.pack(along ? source.rows.slice(lanes) : source.rows.slice(strip).columns(lanes),
                   source.depth, 1, {{panel(group_.begin + column) + offset, width_}},
                   storage_.work);
    }
  }
}

Upcoming RightPanels::upcoming(Range columns, Range depth) const {
  if (!source_.prefetches || depth.empty()) return {};
  return pack_source(source_.matrix, columns, depth).rows.upcoming(storage_.upcoming_rows);
}

}  // namespace attnkit
