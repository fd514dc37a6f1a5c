// Where a tile's results go: into the product's sums, or else into the caller's output.
#pragma once

#include "kernels/tile_math.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {
namespace {  // keeps the tiles' long names out of the archive

HWY_INLINE bool is_part_panel(const Product& product) {
  return kHasQuickMasks && product.out.columns < panel_width();
}

// Those of the vector at `lane` that the output has columns for.
HWY_INLINE hn::Mask<Floats> used_lanes(const Product& product, Index lane) {
  return hn::FirstN(kFloats, std::clamp<Index>(product.out.columns - lane, 0, lanes()));
}

HWY_INLINE V load_old([[maybe_unused]] hn::Mask<Floats> used, const float* at) {
  return kHasQuickMasks ? hn::MaskedLoad(used, kFloats, at) : load(at);
}

template <class... Vectors>
HWY_INLINE void extend(const Extremes& extremes, Index lane, Vectors... values) {
  V least = load(extremes.least + lane);
  V greatest = load(extremes.greatest + lane);
  ((least = hn::Min(least, values), greatest = hn::Max(greatest, values)), ...);
  put(least, extremes.least + lane);
  put(greatest, extremes.greatest + lane);
}

// One vector of scaled results, by itself.
template <bool kMayBeBf16>
HWY_INLINE V finish_vector(const Product& product, Index row, Index lane, V value) {
  float* const sums = product.sums[row] + lane;
  if (product.carry != nullptr) value = hn::MulAdd(load(sums), load(product.carry + lane), value);
  const Output& out = product.out;
  if (out.rows.data == nullptr) {
    put(value, sums);
  } else if (lane < out.columns) {
    float* const at = out.rows[row] + lane;
    const auto used = used_lanes(product, lane);
    V result = hn::Mul(value, splat(out.alpha));
    if (out.beta != 0) result = hn::MulAdd(splat(out.beta), load_old(used, at), result);
    if (out.offsets != nullptr) result = hn::Add(result, load(out.offsets + lane));
    if (kMayBeBf16 && out.in_bf16) {
      hn::StoreN(from_f32<bfloat16_t>(kFloats, result), Bf16s(),
                 reinterpret_cast<bfloat16_t*>(out.rows[row]) + lane, out.columns - lane);
      return value;
    }
    is_part_panel(product) ? hn::BlendedStore(result, used, kFloats, at) : put(result, at);
  }
  return value;
}

// The same for a whole tile, with two vectors in each row. If kNarrow, they are equal.
template <class Indices, bool kNarrow, bool kMayBeBf16>
struct TileResults;

template <std::size_t... kRow, bool kNarrow, bool kMayBeBf16>
struct TileResults<std::index_sequence<kRow...>, kNarrow, kMayBeBf16> {
  static constexpr Index kRows = sizeof...(kRow);

  // The last pair of rows may have only one. That one then takes its partner's place too.
  static HWY_INLINE Index place(Index row, bool odd) {
    return row + 1 == kRows && odd ? row - 1 : row;
  }

  // Calls visit(address, low, high) for each row. If the stride is not a constant, the compiler
  // would work out all the addresses first, and have no registers to keep them in.
  template <bool kAnyStride, class Visit>
  static HWY_INLINE void for_rows(const Matrix rows, bool odd, const Visit& visit,
                                  Each<kRow>&... low, Each<kRow>&... high) {
    float* at = rows.data;
    const auto move_on = [&](Index from) HWY_ATTR {
      if (from + 1 < kRows) at += (place(from + 1, odd) - from) * rows.stride;
      if constexpr (kAnyStride) at = opaque(at);
    };
    ((visit(at, low, high), move_on(kRow)), ...);
  }

  // Only where a panel is one tile wide.
  static HWY_INLINE void store_bf16(const Output& out, Index row, bool odd, Each<kRow>&... low,
                                    Each<kRow>&... high) {
    const hn::Repartition<bfloat16_t, Floats> pairs;
    const hn::RebindToUnsigned<decltype(pairs)> halves;
    const auto used = hn::FirstN(halves, std::min(out.columns, panel_width()));
    const auto store_used = [&](float* at, V first, V second) HWY_ATTR {
      hn::BlendedStore(hn::BitCast(halves, hn::OrderedDemote2To(pairs, first, second)), used,
                       halves, reinterpret_cast<std::uint16_t*>(at));
    };
    for_rows<true>(out.rows.from(row, 0), odd, store_used, low..., high...);
  }

  // Returns true if it has also stored them, as it must for bf16 or for part of a panel.
  static HWY_INLINE bool make_output(const Product& product, Index row, Index lane, bool odd,
                                     Each<kRow>&... low, Each<kRow>&... high) {
    const Output& out = product.out;
    const Matrix rows = out.rows.from(row, lane);
    const Index upper = !kNarrow && (!kHasQuickMasks || out.columns > lanes()) ? lanes() : 0;
    if (HWY_UNLIKELY(out.alpha != 1)) {
      const V alpha = splat(out.alpha);
      ((low = hn::Mul(low, alpha), high = hn::Mul(high, alpha)), ...);
    }
    if (HWY_UNLIKELY(out.beta != 0)) {
      const V beta = splat(out.beta);
      const auto low_used = used_lanes(product, 0);
      const auto high_used = used_lanes(product, lanes());
      const auto add_old = [&](const float* at, V& first, V& second) HWY_ATTR {
        first = hn::MulAdd(beta, load_old(low_used, at), first);
        second = kNarrow ? first : hn::MulAdd(beta, load_old(high_used, at + upper), second);
      };
      for_rows<true>(rows, odd, add_old, low..., high...);
    }
    if (out.offsets != nullptr) {
      const V low_offsets = load(out.offsets + lane);
      const V high_offsets = load(out.offsets + lane + upper);
      ((low = hn::Add(low, low_offsets), high = hn::Add(high, high_offsets)), ...);
    }
    if constexpr (kMayBeBf16) {
      if (out.in_bf16) {
        store_bf16(out, row, odd, low..., high...);
        return true;
      }
    }
    if (!kNarrow && !is_part_panel(product)) return false;
    const auto low_used = used_lanes(product, 0);
    const auto high_used = used_lanes(product, lanes());
    const auto store_used = [&](float* at, V first, V second) HWY_ATTR {
      hn::BlendedStore(first, low_used, kFloats, at);
      if (!kNarrow) hn::BlendedStore(second, high_used, kFloats, at + upper);
    };
    for_rows<true>(rows, odd, store_used, low..., high...);
    return true;
  }

  template <bool kAnyStride>
  static HWY_INLINE void finish(const Product& product, Index row, Index lane, bool odd,
                                Each<kRow>... low, Each<kRow>... high) {
    if (product.carry != nullptr) {
      const V low_carry = load(product.carry + lane);
      const V high_carry = load(product.carry + lane + lanes());
      const auto add_carried = [&](const float* at, V& first, V& second) HWY_ATTR {
        first = hn::MulAdd(load(at), low_carry, first);
        second = kNarrow ? first : hn::MulAdd(load(at + lanes()), high_carry, second);
      };
      for_rows<kAnyStride>(product.sums.from(row, lane), odd, add_carried, low..., high...);
    }
    const bool to_out = product.out.rows.data != nullptr;
    if (to_out && make_output(product, row, lane, odd, low..., high...)) return;
    // Field by field, or the compiler keeps the whole product in memory.
    const Matrix target = {to_out ? product.out.rows.data : product.sums.data,
                           to_out ? product.out.rows.stride : product.sums.stride};
    const auto store_both = [](float* at, V first, V second) HWY_ATTR {
      put(first, at);
      put(second, at + lanes());
    };
    for_rows<kAnyStride>(target.from(row, lane), odd, store_both, low..., high...);
    if (!product.extremes) return;
    extend(product.extremes, lane, low...);
    extend(product.extremes, lane + lanes(), high...);
  }

  // The caller's rows may not start on a cache line, so this goes back from their last element.
  template <void (*kFetch)(std::uintptr_t)>
  static HWY_INLINE void prefetch_rows(const Matrix rows, Index lead) {
    const Index bytes = (kNarrow ? 4 : 8) * lanes();
    std::uintptr_t last = address_of(rows.data) + lead + bytes - 1;
    const auto fetch_row = [&]() HWY_ATTR {
      for (Index back = 0; back < bytes; back += kCacheLine) kFetch(last - back);
      last = opaque(last + 4 * rows.stride);
    };
    ((void(kRow), fetch_row()), ...);
  }

  static HWY_INLINE void prefetch_for(const Product& product, Index row, Index lane) {
    const bool to_out = product.out.rows.data != nullptr;
    if (product.carry != nullptr || !to_out)
      prefetch_rows<prefetch>(product.sums.from(row, lane), 0);
    if (to_out) prefetch_rows<prefetch_to_l2>(product.out.rows.from(row, lane), product.out.lead);
  }
};

}  // namespace
}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
