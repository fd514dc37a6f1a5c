// Transposing between the caller's rows and f32 scratch.
#pragma once

#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

// Four columns at a time. Each 128-bit block is loaded from its own row, which leaves only shuffles
// within blocks to do.
template <class T>
struct Transposer {
  using Strip = hn::CappedTag<float, HWY_HAVE_SCALABLE ? 4 : 8>;
  static constexpr Index kRows = hn::MaxLanes(Strip());

  template <bool kWhole>
  static HWY_INLINE hn::Vec<Quad> load_quad(const T* from, Index count, Index step) {
    return kWhole ? load_f32(Quad(), from) : load_some_f32(Quad(), from, count, step);
  }

  template <bool kWhole, class D>
  static HWY_INLINE hn::Vec<D> load_blocks(D d, const T* const* rows, Index at, Index count,
                                           Index step) {
    if constexpr (kRows == 4) {
      return load_quad<kWhole>(rows[0] + at, count, step);
    } else {
      return hn::Combine(d, load_quad<kWhole>(rows[4] + at, count, step),
                         load_quad<kWhole>(rows[0] + at, count, step));
    }
  }

  // Calls take(j, column) for up to four columns of kRows rows. If kWhole, all four can be read.
  template <bool kWhole, class Take>
  static HWY_INLINE void columns(const T* const* rows, Index at, Index count, Index step,
                                 const Take& take) {
    const Strip d;
    const hn::Repartition<double, Strip> pairs;
    const auto a = load_blocks<kWhole>(d, rows, at, count, step);
    const auto b = load_blocks<kWhole>(d, rows + 1, at, count, step);
    const auto c = load_blocks<kWhole>(d, rows + 2, at, count, step);
    const auto e = load_blocks<kWhole>(d, rows + 3, at, count, step);
    const auto ab_low = hn::BitCast(pairs, hn::InterleaveLower(d, a, b));
    const auto ce_low = hn::BitCast(pairs, hn::InterleaveLower(d, c, e));
    const auto ab_high = hn::BitCast(pairs, hn::InterleaveUpper(d, a, b));
    const auto ce_high = hn::BitCast(pairs, hn::InterleaveUpper(d, c, e));
    take(0, hn::BitCast(d, hn::InterleaveLower(pairs, ab_low, ce_low)));
    if (count < 2) return;
    take(1, hn::BitCast(d, hn::InterleaveUpper(pairs, ab_low, ce_low)));
    if (count < 3) return;
    take(2, hn::BitCast(d, hn::InterleaveLower(pairs, ab_high, ce_high)));
    if (count < 4) return;
    take(3, hn::BitCast(d, hn::InterleaveUpper(pairs, ab_high, ce_high)));
  }

  // Without kScaled the values keep their bits, so they may be words of any format.
  template <bool kScaled>
  static HWY_INLINE void to_scratch(const Rows source, Index padded_count, float factor,
                                    const Matrix out) {
    if (source.count == 0) return;
    const Index whole = source.step == 1 ? round_down(source.length, 4) : 0;
    for (Index first = 0; first < padded_count; first += kRows) {
      const T* rows[kRows];
      for (Index i = 0; i < kRows; ++i) {
        rows[i] = as<T>(source[std::min(first + i, source.count - 1)]);
      }
      Index i = 0;
      const auto take = [&](Index j, hn::Vec<Strip> column) HWY_ATTR {
        if constexpr (kScaled) column = hn::Mul(column, hn::Set(Strip(), factor));
        hn::StoreU(column, Strip(), out[i + j] + first);
      };
      for (; i < whole; i += 4) columns<true>(rows, i, 4, 1, take);
      for (; i < source.length; i += 4) {
        columns<false>(rows, i * source.step, source.length - i, source.step, take);
      }
    }
  }
};

template <class T>
struct Transpose {
  static void run(const Rows& source, Index padded_count, float factor, const Matrix& out) {
    if (factor == 1) return Transposer<T>::template to_scratch<false>(source, padded_count, 1, out);
    Transposer<T>::template to_scratch<true>(source, padded_count, factor, out);
  }
};

inline void transpose(const Rows& source, Index padded_count, const Matrix& out) {
  for_type<Transpose>(source.type, source, padded_count, 1.0F, out);
}

template <class T>
struct StorePanel {
  using FromScratch = Transposer<float>;
  using Strip = FromScratch::Strip;
  static constexpr Index kRows = FromScratch::kRows;

  // Writes columns `first` to `first + width` of up to four rows.
  static HWY_INLINE void strip(const float* panel, const float* factors, T* const* to, Index count,
                               Index first, Index width) {
    const hn::Rebind<T, Strip> narrow;
    const float* rows[kRows];
    for (Index i = 0; i < kRows; ++i) rows[i] = panel + (first + i) * panel_width();
    FromScratch::columns<true>(rows, 0, count, 1, [&](Index j, hn::Vec<Strip> sums) HWY_ATTR {
      const auto result =
          from_f32<T>(Strip(), hn::MulAdd(sums, hn::Set(Strip(), factors[j]), hn::Zero(Strip())));
      if (width == kRows) return hn::StoreU(result, narrow, to[j] + first);
      hn::StoreN(result, narrow, to[j] + first, width);
    });
  }

  static void run(const float* panel, const float* shared_factors, const MutableRows out) {
    const Index whole = round_down(out.length, kRows);
    for (Index row = 0; row < out.count; row += 4) {
      const Index count = std::min<Index>(out.count - row, 4);
      T* to[4];
      float factors[4];
      for (Index j = 0; j < 4; ++j) {
        to[j] = reinterpret_cast<T*>(out[row + std::min(j, count - 1)]);
        factors[j] = shared_factors[row + std::min(j, count - 1)];
      }
      for (Index first = 0; first < whole; first += kRows) {
        strip(panel + row, factors, to, count, first, kRows);
      }
      if (whole < out.length) strip(panel + row, factors, to, count, whole, out.length - whole);
    }
  }
};

inline void store_panel(const float* panel, const float* factors, const MutableRows& out) {
  for_type<StorePanel>(out.type, panel, factors, out);
}

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
