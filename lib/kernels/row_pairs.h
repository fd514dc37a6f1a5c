// f32 products on Intel's AVX-512, whose left rows are interleaved in pairs.
//
// Ice Lake loads about one 64-byte register a cycle while it multiplies two, so a tile that
// broadcasts each of twelve rows waits for its loads. Here one broadcast holds two rows, and meets
// the right operand's even lanes, then its odd ones, each doubled as it is loaded. That takes ten
// loads a step instead of fourteen. Each sum has the terms and the order that it would have had.
#pragma once

#include "kernels/tile_math.h"

#if HWY_TARGET == HWY_AVX3

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

using Pairs = hn::Repartition<double, Floats>;

struct RowPairsMath : F32Math {
  static constexpr Index kUnitRows = 2;

  static HWY_INLINE V splat_pair(const float* pair) {
    double both = 0;
    std::memcpy(&both, pair, sizeof both);
    return hn::BitCast(kFloats, hn::Set(Pairs(), both));
  }
  // Left to itself, the compiler loads once and shuffles, in the multipliers' time.
  static HWY_INLINE void load_doubled(const float* from, V& even, V& odd) {
    const auto& memory = *reinterpret_cast<const float (*)[16]>(from);
    asm("vmovsldup %1, %0" : "=v"(even.raw) : "m"(memory));
    asm("vmovshdup %1, %0" : "=v"(odd.raw) : "m"(memory));
  }
};

// Writes up to a multiple of eight rows.
template <class T>
struct PairRows {
  static HWY_INLINE void along(const Rows source, const Matrix out) {
    const Index whole = source.step == 1 ? round_down(source.length, lanes()) : 0;
    for (Index row = 0; row < source.count; row += 2) {
      const T* first = as<T>(source[row]);
      const T* second = as<T>(source[std::min(row + 1, source.count - 1)]);
      Index i = 0;
      const auto put_both = [&](V a, V b) HWY_ATTR {
        hn::StoreInterleaved2(a, b, kFloats, out[row] + 2 * i);
      };
      for (; i < whole; i += lanes())
        put_both(load_f32(kFloats, first + i), load_f32(kFloats, second + i));
      for (; i < source.length; i += lanes()) {
        const Index at = i * source.step;
        put_both(load_some_f32(kFloats, first + at, source.length - i, source.step),
                 load_some_f32(kFloats, second + at, source.length - i, source.step));
      }
    }
  }

  // Transposes four pairs from each of eight rows. load_half(i) gives those of row i.
  template <class Load>
  static HWY_INLINE void turn(const Load& load_half, const Matrix out) {
    const Pairs d;
    const auto two_rows = [&](Index i) HWY_ATTR {
      return hn::BitCast(d, hn::Combine(kFloats, load_half(i + 4), load_half(i)));
    };
    const auto a = two_rows(0);
    const auto b = two_rows(1);
    const auto c = two_rows(2);
    const auto e = two_rows(3);
    const auto put_two = [&](auto ab, auto ce, Index row) HWY_ATTR {
      put(hn::BitCast(kFloats, hn::InterleaveEvenBlocks(d, ab, ce)), out[row]);
      put(hn::BitCast(kFloats, hn::InterleaveOddBlocks(d, ab, ce)), out[row + 4]);
    };
    put_two(hn::InterleaveLower(d, a, b), hn::InterleaveLower(d, c, e), 0);
    put_two(hn::InterleaveUpper(d, a, b), hn::InterleaveUpper(d, c, e), 2);
  }

  static HWY_INLINE void across(const Rows source, const Matrix out) {
    constexpr Index kSide = 8;
    const hn::Half<Floats> half;
    const Index whole = source.step == 1 ? round_down(source.length, kSide) : 0;
    for (Index first = 0; first < source.count; first += kSide) {
      const T* rows[kSide];
      for (Index j = 0; j < kSide; ++j)
        rows[j] = as<T>(source[std::min(first + j, source.count - 1)]);
      Index i = 0;
      const auto all = [&](Index j) HWY_ATTR { return load_f32(half, rows[j] + i); };
      const auto some = [&](Index j) HWY_ATTR {
        return load_some_f32(half, rows[j] + i * source.step, source.length - i, source.step);
      };
      for (; i < whole; i += kSide) turn(all, out.from(i, 2 * first));
      for (; i < source.length; i += kSide) turn(some, out.from(i, 2 * first));
    }
  }

  static void run(const Rows& source, Depth depth, const Matrix& out) {
    depth == Depth::along_rows ? along(source, out) : across(source, out);
  }
};

inline float pack_row_pairs(const Rows& source, Depth depth, float /*factor*/,
                            const Operand& packed, float* /*work*/) {
  for_type<PairRows>(source.type, source, depth, packed.words);
  return 0;
}

using F32TileMath = RowPairsMath;
constexpr Format kF32TileLeft = {.pack = pack_row_pairs, .unit_rows = 2};

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();

#else

namespace attnkit::ATTNKIT_NAMESPACE {

using F32TileMath = F32Math;
constexpr Format kF32TileLeft = kF32Left;

}  // namespace attnkit::ATTNKIT_NAMESPACE

#endif
