// Products for a few rows, which run at the speed of memory: decode, and GEMM with few rows. The
// big operand is read once, where it lies, and widened or paired up in registers.
#pragma once

#include "kernels/run_prefetcher.h"
#include "kernels/thin_dot.h"
#include "kernels/thin_long_mix.h"
#include "kernels/thin_mix.h"
#include "kernels/thin_pair_dot.h"
#include "kernels/thin_pair_mix.h"
#include "kernels/thin_pair_weigh.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {
namespace {

constexpr Index kThinRows = kManyRegisters ? 8 : 6;

// A tile that takes some of a part's rows over a group.
template <class Prefetcher>
struct Pass {
  void (*run)(const Group&, const ThinPart&, Prefetcher&);
  Index height;
};
// The next one, for each number of rows that are left, from 1.
template <class Prefetcher>
using Passes = std::array<Pass<Prefetcher>, kMostThinRows>;

template <template <Index> class TileOf, auto kHeightOf, class Prefetcher = StreamPrefetcher>
constexpr auto kPasses = []<std::size_t... kLess>(std::index_sequence<kLess...>) {
  return Passes<Prefetcher>{{{TileOf<kHeightOf(kLess + 1)>::run, kHeightOf(kLess + 1)}...}};
}(std::make_index_sequence<kMostThinRows>());

template <class Prefetcher>
HWY_INLINE void run_part(const Passes<Prefetcher>& passes, const Group& group, const ThinPart& part,
                         Prefetcher& ahead) {
  const auto& first = passes[part.rows - 1];
  if (HWY_LIKELY(first.height == part.rows)) return first.run(group, part, ahead);
  ThinPart some = part;
  for (Index left = part.rows; left > 0; left -= some.rows) {
    const auto& pass = passes[left - 1];
    some.rows = pass.height;
    pass.run(group, some, ahead);
    some.left = some.left.from(some.rows, 0);
    some.sums = some.sums.from(some.rows, 0);
    if (some.carry != nullptr) some.carry += some.rows;
  }
}

HWY_INLINE Index work_per_row(const ThinProduct& product) {
  Index work = 0;
  for (const ThinPart& part : product.parts) work += part.rows * part.length;
  return work;
}

template <class Visit>
HWY_INLINE void for_each_group(const ThinProduct& product, const Visit& visit) {
  const Rows right = product.right;
  const Index size = product.group;
  const bool listed = right.table != nullptr && right.skip == 0;
  std::array<const std::byte*, kLargestGroup> rows;
  for (Index first = 0; first < right.count; first += size) {
    Group group = {rows.data(), first, std::min(size, right.count - first)};
    if (listed && first + group.padded_count() <= right.count) {
      group.right = right.table + first;
    } else {
      for (Index j = 0; j < group.count; ++j) rows[j] = right[first + j];
      std::fill(rows.begin() + group.count, rows.begin() + group.padded_count(), rows[0]);
    }
    visit(group);
  }
}

// Hands each group of right rows to each part.
HWY_NOINLINE void run_thin(const ThinProduct& product, const Passes<StreamPrefetcher>& passes) {
  StreamPrefetcher ahead(product.upcoming, work_per_row(product));
  for_each_group(product, [&](const Group& group) HWY_ATTR {
    ahead.move_to(group.first);
    for (const ThinPart& part : product.parts) run_part(passes, group, part, ahead);
  });
}

constexpr Index thin_height(Index rows) { return even_height(rows, kThinRows, 1); }
constexpr Index thin_columns(Index rows) { return std::min<Index>(columns_for(rows), 4); }

constexpr Index mix_vectors(Index rows) { return rows == 1 ? 8 : thin_columns(rows); }

template <class T>
struct DotRows {
  template <Index kHeight>
  using TileOf = DotTile<T, kHeight, thin_columns(kHeight)>;
  static void run(const ThinProduct& product) { run_thin(product, kPasses<TileOf, thin_height>); }
};

template <class T>
struct MixRows {
  template <Index kHeight>
  using TileOf = MixTile<T, kHeight, mix_vectors(kHeight)>;
  static void run(const ThinProduct& product) { run_thin(product, kPasses<TileOf, thin_height>); }
};

inline void dot_rows(const ThinProduct& product) { for_type<DotRows>(product.right.type, product); }
inline void mix_rows(const ThinProduct& product) { for_type<MixRows>(product.right.type, product); }

#if ATTNKIT_WIDE_ZEN

template <class T>
struct MixLongRows {
  template <Index kHeight>
  using TileOf = LongMixTile<T, kHeight, mix_vectors(kHeight)>;
  static void run(const ThinProduct& product) {
    const Index stride = product.right.stride;
    const LongRows rows = {product.group * stride, stride % 4096 == 0};
    for_each_group(product, [&](const Group& group) HWY_ATTR {
      for (const ThinPart& part : product.parts)
        run_part(kPasses<TileOf, thin_height, const LongRows>, group, part, rows);
    });
  }
};

inline void mix_long_rows(const ThinProduct& product) {
  for_type<MixLongRows>(product.right.type, product);
}

// Each group takes the quicker prefetcher if it can, which changes none of its sums.
template <template <Index> class TileOf, auto kHeightOf>
HWY_INLINE void run_pairs(const ThinProduct& product) {
  StreamPrefetcher streams(product.upcoming, work_per_row(product));
  RunPrefetcher runs(product.upcoming, work_per_row(product));
  for_each_group(product, [&](const Group& group) HWY_ATTR {
    const auto run_with = [&]<class Prefetcher>(Prefetcher& ahead) HWY_ATTR {
      for (const ThinPart& part : product.parts)
        run_part(kPasses<TileOf, kHeightOf, Prefetcher>, group, part, ahead);
    };
    if (runs.move_to(product.upcoming, group)) return run_with(runs);
    streams.move_to(group.first);
    run_with(streams);
  });
}

inline void dot_bf16_pairs(const ThinProduct& product) {
  run_pairs<PairDotTileOf, pair_dot_height>(product);
}

inline void mix_bf16_pairs(const ThinProduct& product) {
  for (const ThinPart& part : product.parts) separate_blocks(part);
  run_pairs<PairMixTileOf, pair_mix_height>(product);
  for (const ThinPart& part : product.parts) rejoin_blocks(part);
}

#endif

}  // namespace
}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
