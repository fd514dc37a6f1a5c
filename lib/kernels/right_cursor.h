// The ways in which a tile walks down its right operand. Each gives the two vectors of a step,
// counted from where it stands, and moves on by an even number of steps. In f32, f32_row() is where
// the step that is read next lies. `Ahead` prefetches the next panel.
#pragma once

#include "kernels/prefetcher.h"
#include "kernels/row_pairs.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {
namespace {  // keeps the tiles' long names out of the archive

template <class Math>
class PanelCursor {
 public:
  using Ahead = Lookahead;

  HWY_INLINE PanelCursor(const Product& product, Index lane)
      : at_(Math::strip(product.right.words.data, lane)) {}

  template <int kStep>
  HWY_INLINE void read(V& low, V& high) const {
    low = Math::template load_right<kStep % 2>(after(kStep), 0);
    high = Math::template load_right<kStep % 2>(after(kStep), lanes());
  }
  template <int kStep>
  HWY_INLINE float* f32_row() const {
    return at_ + kStep * panel_width();
  }
  HWY_INLINE float* after(Index steps) const {
    return at_ + steps / 2 * Math::kRightRows * panel_width();
  }
  HWY_INLINE void advance(Index steps) { at_ = after(steps); }

 private:
  float* at_;
};

// f32 rows of any stride but 0. It moves on as it reads, so the steps must come in order.
class StridedCursor {
 public:
  using Ahead = RowLookahead;

  HWY_INLINE StridedCursor(const Product& product, Index lane)
      : StridedCursor(product.right.words.from(0, lane)) {}
  HWY_INLINE explicit StridedCursor(const Matrix rows)
      : at_(address_of(rows.data)), stride_(4 * rows.stride) {}

  template <int kStep>
  HWY_INLINE void read(V& low, V& high) {
    low = load(f32_row<kStep>());
    high = load(f32_row<kStep>() + lanes());
    // Intel's L1 prefetcher does not follow such strides. A longer lead crowds rows that alias.
    if constexpr (HWY_TARGET == HWY_AVX3) {
      prefetch(at_ + 4 * stride_);
      prefetch(at_ + 4 * stride_ + kCacheLine);
    }
    at_ = opaque(at_ + stride_);
  }
  template <int kStep>
  HWY_INLINE const float* f32_row() const {
    return reinterpret_cast<const float*>(at_);  // NOLINT(performance-no-int-to-ptr)
  }
  HWY_INLINE std::uintptr_t after(Index steps) const { return at_ + steps * stride_; }
  HWY_INLINE void advance(Index /*steps*/) {}

 private:
  std::uintptr_t at_;  // ends up past the last row, where a pointer may not go
  Index stride_;
};

// Reads the unpacked rows, and leaves a copy in the panel for the tiles that follow.
class PackingCursor : public PanelCursor<F32TileMath> {
 public:
  HWY_INLINE PackingCursor(const Product& product, Index lane)
      : PanelCursor(product, lane), source_(product.unpacked.from(0, lane)) {}

  template <int kStep>
  HWY_INLINE void read(V& low, V& high) {
    // Prefetches this row of the next panel, which ends two panels' bytes on. It goes back from
    // there, since the row may not start on a cache line.
    for (Index back = 1; back < 8 * lanes(); back += kCacheLine) {
      prefetch(source_.after(0) + 8 * panel_width() - back);
    }
    source_.read<kStep>(low, high);
    float* const copy = PanelCursor::f32_row<kStep>();
    put(low, copy);
    put(high, copy + lanes());
  }
  template <int kStep>
  HWY_INLINE const float* f32_row() const {
    return source_.f32_row<kStep>();
  }

 private:
  StridedCursor source_;
};

}  // namespace
}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
