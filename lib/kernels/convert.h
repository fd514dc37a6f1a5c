// Moving rows between the caller's memory and f32 scratch.
#pragma once

#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

template <class T>
struct Widen {
  // Rows this short would spend their time on the general loop's set-up.
  static HWY_INLINE void panel(const Rows source, const Matrix out) {
    for (Index row = 0; row < source.count; ++row) {
      const T* from = as<T>(source[row]);
      for (Index i = 0; i < panel_width(); i += lanes())
        put(load_f32(kFloats, from + i), out[row] + i);
    }
  }
  template <Index kVectors>
  static HWY_INLINE void part_panel(const Rows source, const Matrix out) {
    const Index last = (kVectors - 1) * lanes();
    for (Index row = 0; row < source.count; ++row) {
      const T* from = as<T>(source[row]);
      if (kVectors > 1) put(load_f32(kFloats, from), out[row]);
      put(load_some_f32(kFloats, from + last, source.length - last), out[row] + last);
    }
  }
  static void run(const Rows source, const Matrix out) {
    if (source.step == 1 && source.table == nullptr && source.length > 0) {
      if (source.length == panel_width()) return panel(source, out);
      if (source.length <= lanes()) return part_panel<1>(source, out);
      if (source.length < 2 * lanes()) return part_panel<2>(source, out);
    }
    const Index whole = source.step == 1 ? round_down(source.length, lanes()) : 0;
    for (Index row = 0; row < source.count; ++row) {
      const T* from = as<T>(source[row]);
      float* to = out[row];
      HWY_UNROLL(4)
      for (Index i = 0; i < whole; i += lanes()) put(load_f32(kFloats, from + i), to + i);
      for (Index i = whole; i < source.length; i += lanes()) {
        put(load_some_f32(kFloats, from + i * source.step, source.length - i, source.step), to + i);
      }
    }
  }
};

inline void widen(const Rows& source, const Matrix& out) {
  for_type<Widen>(source.type, source, out);
}

template <class T>
struct AddScaled {
  static void run(float alpha, const Matrix sums, const RowFactors betas, const Rows addend) {
    for (Index row = 0; row < addend.count; ++row) {
      const T* from = as<T>(addend[row]);
      float* to = sums[row];
      const float beta = betas[row];
      const auto old = [&](Index i) HWY_ATTR {
        return alpha != 0 ? hn::Mul(splat(alpha), load(to + i)) : hn::Zero(kFloats);
      };
      Index i = 0;
      if (beta != 0 && addend.step == 1) {
        for (; i + lanes() <= addend.length; i += lanes()) {
          put(hn::MulAdd(splat(beta), load_f32(kFloats, from + i), old(i)), to + i);
        }
      }
      for (; i < addend.length; i += lanes()) {
        V sum = old(i);
        if (beta != 0) {
          const V term =
              load_some_f32(kFloats, from + i * addend.step, addend.length - i, addend.step);
          sum = hn::MulAdd(splat(beta), term, sum);
        }
        put(sum, to + i);
      }
    }
  }
};

inline void add_scaled(float alpha, const Matrix& sums, RowFactors beta, const Rows& addend) {
  for_type<AddScaled>(addend.type, alpha, sums, beta, addend);
}

template <class T>
struct Store {
  using Narrow = hn::Rebind<T, Floats>;

  static HWY_INLINE auto result(const float* values, Index i, V factor, V offset,
                                const float* columns) {
    const V value = hn::MulAdd(load(values + i), factor, offset);
    return from_f32<T>(kFloats, columns != nullptr ? hn::Add(value, load(columns + i)) : value);
  }

  static HWY_INLINE void put_some(hn::Vec<Narrow> value, T* to, Index count, Index step) {
    if (step == 1) return hn::StoreN(value, Narrow(), to, count);
    T scattered[hn::MaxLanes(Narrow())];
    hn::StoreU(value, Narrow(), scattered);
    for (Index i = 0; i < std::min(count, lanes()); ++i) to[i * step] = scattered[i];
  }

  static void run(const Matrix values, const Affine affine, const MutableRows out) {
    const float* columns = affine.column_offsets;
    const Index whole = out.step == 1 ? out.length - lanes() + 1 : 0;
    for (Index row = 0; row < out.count; ++row) {
      const V factor = splat(affine.row_factors != nullptr ? affine.row_factors[row] : 1.0F);
      const V offset = splat(affine.row_offsets != nullptr ? affine.row_offsets[row] : -0.0F);
      const float* from = values[row];
      T* to = reinterpret_cast<T*>(out[row]);
      Index i = 0;
      if constexpr (std::is_same_v<T, float>) {
        if (affine.bypass_cache && whole > lanes()) {
          i = static_cast<Index>(-address_of(to) / sizeof(T) % lanes());  // streams must be aligned
          put_some(result(from, 0, factor, offset, columns), to, i, 1);
          for (; i < whole; i += lanes()) {
            hn::Stream(result(from, i, factor, offset, columns), kFloats, to + i);
          }
        }
      }
      if (i < whole) {
        // The last vector overlaps the one before, which beats a partial store. It is worked out
        // first, because `out` may be the values themselves.
        const Index last = whole - 1;
        const auto end = result(from, last, factor, offset, columns);
        HWY_UNROLL(2)
        for (; i < last; i += lanes()) {
          hn::StoreU(result(from, i, factor, offset, columns), Narrow(), to + i);
        }
        hn::StoreU(end, Narrow(), to + last);
        continue;
      }
      for (; i < out.length; i += lanes()) {
        put_some(result(from, i, factor, offset, columns), to + i * out.step, out.length - i,
                 out.step);
      }
    }
    if (affine.bypass_cache) hwy::FlushStream();
  }
};

inline void store(const Matrix& values, const Affine& affine, const MutableRows& out) {
  for_type<Store>(out.type, values, affine, out);
}

inline bool all_finite(const float* values, Index count) {
  auto largest = hn::Zero(kWords);
  for (Index i = 0; i < count; i += lanes()) {
    largest = hn::Max(largest, bits_of(hn::Abs(load_some(kFloats, values + i, count - i))));
  }
  return hn::AllTrue(kFloats, hn::IsFinite(from_bits(largest)));
}

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
