// The ways in which a tile walks along its left operand. at() gives a row's word for a step,
// counted from where the cursor stands. The steps must come in order.
#pragma once

#include "kernels/registers.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {
namespace {  // keeps the tiles' long names out of the archive

// Rows, or units of kUnit interleaved rows.
template <Index kRows, Index kUnit>
class AlongRows {
 public:
  HWY_INLINE AlongRows(const Matrix words, Index row)
      : units_({words[row], kUnit * words.stride}) {}

  HWY_INLINE const float* at(Index row, Index step) const {
    return units_[row / kUnit] + kUnit * step;
  }
  HWY_INLINE void end_step() {}
  HWY_INLINE void advance(Index steps) { units_.advance(kUnit * steps); }

 private:
  RowCursor<kRows / kUnit> units_;
};

// The caller's transposed operand, [step][row].
template <Index kRows, Index kUnit>
class DownColumns {
 public:
  static_assert(kUnit == 1);

  HWY_INLINE DownColumns(const Matrix words, Index row)
      : at_(address_of(words.data + row)), stride_(4 * words.stride) {}

  HWY_INLINE const float* at(Index row, Index /*step*/) const {
    return reinterpret_cast<const float*>(at_) + row;  // NOLINT(performance-no-int-to-ptr)
  }
  // The tile before has brought in the line that the first rows lie in.
  HWY_INLINE void end_step() {
    prefetch(at_ + 4 * stride_ + 4 * (kRows - 1));
    at_ = opaque(at_ + stride_);
  }
  HWY_INLINE void advance(Index /*steps*/) {}

 private:
  std::uintptr_t at_;  // ends up past the last step, where a pointer may not go
  Index stride_;
};

}  // namespace
}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
