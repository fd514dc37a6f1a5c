#include "dispatch/overlap.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>

#include "core/index.h"

namespace attnkit {
namespace {

// A view's bytes, with every stride made positive. Unused axes have a size of 1 and a stride of 0.
struct Footprint {
  struct Axis {
    Index stride = 0;
    Index size = 1;
  };

  explicit Footprint(const View& view)
      : lowest(reinterpret_cast<std::uintptr_t>(view.data)), element(size_of(view.dtype)) {
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (view.shape[axis] == 1) continue;
      const Index stride = view.strides[axis] * element;
      if (stride < 0) lowest += stride * (view.shape[axis] - 1);
      axes[axis] = {std::abs(stride), view.shape[axis]};
    }
  }

  // How far the bytes spread once addresses are taken modulo `period` (0: as they are).
  Index width(Index period) const {
    Index bytes = element;
    for (const Axis& axis : axes) {
      bytes += (period > 0 ? axis.stride % period : axis.stride) * (axis.size - 1);
    }
    return bytes;
  }

  std::uintptr_t lowest;
  Index element;
  std::array<Axis, kMaxRank> axes{};
};

bool is_empty(const View& view) { return std::ranges::contains(view.shape, 0); }

}  // namespace

bool may_overlap(const View& a, const View& b) {
  if (is_empty(a) || is_empty(b)) return false;
  Footprint low(a);
  Footprint high(b);
  if (low.lowest > high.lowest) std::swap(low, high);
  if (high.lowest - low.lowest >= static_cast<std::uintptr_t>(low.width(0))) return false;

  // Interleaved views, such as two column ranges of a matrix, keep to different parts of a period.
  const auto distance = static_cast<Index>(high.lowest - low.lowest);
  const auto separates = [&](const Footprint::Axis& axis) {
    if (axis.stride == 0) return false;
    const Index phase = distance % axis.stride;
    return phase >= low.width(axis.stride) && phase + high.width(axis.stride) <= axis.stride;
  };
  return std::ranges::none_of(low.axes, separates) && std::ranges::none_of(high.axes, separates);
}

bool may_overlap_itself(const View& view) {
  if (is_empty(view)) return false;
  Footprint footprint(view);
  std::ranges::sort(footprint.axes, {}, &Footprint::Axis::stride);
  Index width = footprint.element;
  for (const Footprint::Axis& axis : footprint.axes) {
    if (axis.size > 1 && axis.stride < width) return true;
    width += axis.stride * (axis.size - 1);
  }
  return false;
}

}  // namespace attnkit
