// Transposing between the caller's rows and f32 scratch.
#pragma once

#include "kernels/registers.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

// Transposes each 128-bit block of four rows, and calls take(j, column) for `count` columns of it.
template <class D, class Take>
HWY_INLINE void block_columns(D d, hn::Vec<D> a, hn::Vec<D> b, hn::Vec<D> c, hn::Vec<D> e,
                              Index count, const Take& take) {
  const hn::Repartition<double, D> pairs;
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

constexpr bool kHasSquares = HWY_ARCH_X86 && HWY_MAX_BYTES == 64;
constexpr Index kSquare = 16;

// Calls take(j, column) for each column of the square whose rows are load_row(i). Each cache line
// is touched once, and there are half as many instructions as strips would take.
template <class LoadRow, class Take>
HWY_INLINE void square_columns([[maybe_unused]] const LoadRow& load_row,
                               [[maybe_unused]] const Take& take) {
#if HWY_ARCH_X86 && HWY_MAX_BYTES == 64
  V quads[4][4];  // [rows / 4][column % 4]; a block for each column / 4
  HWY_UNROLL(4)
  for (Index i = 0; i < 4; ++i) {
    const V a = load_row(4 * i);
    const V b = load_row(4 * i + 1);
    const V c = load_row(4 * i + 2);
    const V e = load_row(4 * i + 3);
    block_columns(kFloats, a, b, c, e, 4,
                  [&](Index j, V column) HWY_ATTR { quads[i][j] = column; });
  }
  const auto even_blocks = [](V x, V y)
                               HWY_ATTR { return V{_mm512_shuffle_f32x4(x.raw, y.raw, 0x88)}; };
  const auto odd_blocks = [](V x, V y)
                              HWY_ATTR { return V{_mm512_shuffle_f32x4(x.raw, y.raw, 0xDD)}; };
  HWY_UNROLL(4)
  for (Index j = 0; j < 4; ++j) {
    const V early_even = even_blocks(quads[0][j], quads[1][j]);
    const V early_odd = odd_blocks(quads[0][j], quads[1][j]);
    const V late_even = even_blocks(quads[2][j], quads[3][j]);
    const V late_odd = odd_blocks(quads[2][j], quads[3][j]);
    take(j, even_blocks(early_even, late_even));
    take(j + 4, even_blocks(early_odd, late_odd));
    take(j + 8, odd_blocks(early_even, late_even));
    take(j + 12, odd_blocks(early_odd, late_odd));
  }
#endif
}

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
    const auto a = load_blocks<kWhole>(d, rows, at, count, step);
    const auto b = load_blocks<kWhole>(d, rows + 1, at, count, step);
    const auto c = load_blocks<kWhole>(d, rows + 2, at, count, step);
    const auto e = load_blocks<kWhole>(d, rows + 3, at, count, step);
    block_columns(d, a, b, c, e, count, take);
  }

  // Takes the rows from `first`. The last square overlaps the one before, if need be.
  template <bool kScaled>
  static HWY_INLINE void squares_to_scratch(const Rows& source, Index first, float factor,
                                            const Matrix out) {
    const T* rows[kSquare];
    for (Index i = 0; i < kSquare; ++i)
      rows[i] = as<T>(source[std::min(first + i, source.count - 1)]);
    for (Index done = 0; done < source.length; done += kSquare) {
      const Index at = std::min(done, source.length - kSquare);
      const T* const* from = opaque(+rows);
      const RowCursor<kSquare> to(out.from(at, first));
      square_columns([&](Index i) HWY_ATTR { return load_f32(kFloats, from[i] + at); },
                     [&](Index j, V column) HWY_ATTR {
                       put(kScaled ? hn::Mul(column, splat(factor)) : column, to[j]);
                     });
    }
  }

  // Without kScaled the values keep their bits, so they may be words of any format.
  template <bool kScaled>
  static HWY_INLINE void to_scratch(const Rows source, Index padded_count, float factor,
                                    const Matrix out) {
    if (source.count == 0) return;
    const Index whole = source.step == 1 ? round_down(source.length, 4) : 0;
    Index first = 0;
    // Loads that each straddle two cache lines would be slower than strips.
    const std::uintptr_t starts =
        address_of(source[0]) | address_of(source[source.count > 1 ? 1 : 0]);
    if (kHasSquares && whole >= kSquare && starts % (kSquare * sizeof(T)) == 0) {
      for (; first + kRows < padded_count; first += kSquare) {
        squares_to_scratch<kScaled>(source, first, factor, out);
      }
    }
    for (; first < padded_count; first += kRows) {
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

inline void transpose_mask(const Rows& mask, const Matrix& out) {
  if (mask.type != DType::boolean) return transpose(mask, panel_width(), out);
  Transposer<Flag>::to_scratch<false>(mask, panel_width(), 1, out);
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

  static HWY_INLINE void squares(const float* panel, const float* factors, const MutableRows out) {
    T* rows[kSquare];
    for (Index j = 0; j < kSquare; ++j) rows[j] = reinterpret_cast<T*>(out[j]);
    const V factor = load(factors);
    for (Index done = 0; done < out.length; done += kSquare) {
      const Index at = std::min(done, out.length - kSquare);
      T* const* to = opaque(+rows);
      square_columns(
          [&](Index i) HWY_ATTR {
            return hn::MulAdd(load(panel + (at + i) * panel_width()), factor, hn::Zero(kFloats));
          },
          [&](Index j, V row) HWY_ATTR {
            hn::StoreU(from_f32<T>(kFloats, row), hn::Rebind<T, Floats>(), to[j] + at);
          });
    }
  }

  static void run(const float* panel, const float* shared_factors, const MutableRows out) {
    const Index whole = round_down(out.length, kRows);
    Index row = 0;
    if (kHasSquares && out.length >= kSquare) {
      for (; row + kSquare <= out.count; row += kSquare) {
        squares(panel + row, shared_factors + row, out.slice({row, row + kSquare}));
      }
    }
    for (; row < out.count; row += 4) {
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
