// Compiled once for each target; CMakeLists.txt in this folder defines the ATTNKIT_ macros.
#include "kernels/kernel_sets.h"

#ifdef ATTNKIT_TILE_UNIT
#include ATTNKIT_TILE_UNIT_HEADER
#endif
#include "kernels/simd.h"

// Highway falls back to another target if this compiler cannot build the one that was asked for.
#if HWY_TARGET != ATTNKIT_HWY_TARGET || defined(ATTNKIT_LEFT_OUT)

namespace attnkit {
const KernelSet* ATTNKIT_ENTRY() { return nullptr; }
}  // namespace attnkit

#else

#include "kernels/amx.h"
#include "kernels/multiply.h"
#include "kernels/scores.h"
#include "kernels/softcap.h"
#include "kernels/softmax_columns.h"
#include "kernels/softmax_rows.h"
#include "kernels/thin.h"
#include "kernels/weigh.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {
namespace {

#ifdef ATTNKIT_TILE_UNIT
constexpr Index kBf16Unit = 32;
#else
constexpr Index kBf16Unit = 2;
#endif
constexpr Format kBf16Right = Paired<Bf16Encoder<kBf16Unit> >::kRight;

template <class Math>
constexpr Arithmetic on_tiles(const Format& left, const Format& right, float error = 0) {
  return {.left = left,
          .right = right,
          .multiply = multiply<Math>,
          .error = error,
          .has_narrow_tiles = kHasNarrowTiles<Math>,
          .has_column_tiles = kHasColumnTiles<Math>,
          .writes_bf16 = Math::kWritesBf16};
}

// The bf16 and fast arithmetics, where the target has instructions that make them pay.
void add_narrow_arithmetic([[maybe_unused]] KernelSet& set) {
  // Tile registers read past the last row and the last step.
  [[maybe_unused]] constexpr Format kBf16Left = {
      .unit_depth = kBf16Unit,
      .unit_words = kBf16Unit / 2,
      .pack = pack_bf16_left<kBf16Unit>,
      .plain_type = kBf16Unit == 2 ? std::optional(DType::bf16) : std::nullopt};
#ifdef ATTNKIT_TILE_UNIT
  set.bf16 = Amx<ATTNKIT_TILE_UNIT, 16>::with(kBf16Left, kBf16Right, 0);
  set.fast = Amx<ATTNKIT_TILE_UNIT, 48>::with(Paired<SplitBf16Encoder<true> >::kLeft,
                                              Paired<SplitBf16Encoder<false> >::kRight, 3e-6F);
#else
#if HWY_NATIVE_DOT_BF16
  set.bf16 = on_tiles<PairMath<bfloat16_t, float> >(kBf16Left, kBf16Right);
#endif
  // Plain AVX-512 has two vector ports, so a multiply and an add for each pair gain nothing there.
#if HWY_ARCH_X86 && HWY_TARGET != HWY_AVX3
  set.fast = on_tiles<PairMath<std::int16_t, std::int32_t> >(
      Paired<Int16Encoder<true> >::kLeft, Paired<Int16Encoder<false> >::kRight, 1e-5F);
#endif
#endif
}

#ifdef ATTNKIT_BASE

KernelSet f32_kernel_set() {
  KernelSet set = *ATTNKIT_BASE();
  set.f32_by_bf16.right = kBf16Right;  // in this target's units
  set.store = store;                   // these round to bf16 in one instruction
  set.store_panel = store_panel;
#ifndef ATTNKIT_TILE_UNIT  // Intel's CPUs choose another target
  set.for_wide_zen = true;
  // Zen has the loads to broadcast every row, so rows need not be packed in pairs.
  set.f32 = on_tiles<F32Math>(set.f32_rows, set.f32.right);
  set.mix_long_rows = mix_long_rows;
  set.pair_rows = {2, 1, pack_side_by_side};
  set.dot_bf16_pairs = dot_bf16_pairs;
  set.mix_bf16_pairs = mix_bf16_pairs;
  set.weigh_rows_to_bf16 = weigh_rows_to_bf16;
#endif
  return set;
}

#else

KernelSet f32_kernel_set() {
  KernelSet set = {
      .lanes = lanes(),
      .panel_width = panel_width(),
      .tile_rows = kTileRows,
      .writes_part_panels = kHasQuickMasks,
      .f32_rows = kF32Left,
      .f32 = on_tiles<F32TileMath>(kF32TileLeft, kF32Right),
      .f32_by_bf16 = on_tiles<Bf16WeightsMath>(kF32Left, kBf16Right),
      .f32_by_f16 = on_tiles<F16WeightsMath>(kF32Left, {2, 1, pack_f16_right}),
      .bf16 = {},
      .fast = {},
      .dot_rows = dot_rows,
      .mix_rows = mix_rows,
      .weigh_panel = weigh_panel<false>,
      .weigh_panel_roughly = weigh_panel<true>,
      .weigh_rows = weigh_rows,
      .softmax_rows = softmax_rows,
      .softmax_columns = softmax_columns,
      .log_offsets = log_offsets,
      .softcap = softcap,
      .build_bias = build_bias,
      .add_bias = add_bias,
      .transpose_mask = transpose_mask,
      .hide_keys = hide_keys,
      .add_alibi = add_alibi,
      .summarise_mask = summarise_mask,
      .all_finite = all_finite,
      .widen = widen,
      .transpose = transpose,
      .add_scaled = add_scaled,
      .store = store,
      .store_panel = store_panel,
  };
  if (HWY_TARGET == HWY_SSE2) set.f32_by_f16 = set.f32;  // no f16 instruction: widen once instead
  return set;
}

#endif

KernelSet make_kernel_set() {
  KernelSet set = f32_kernel_set();
  add_narrow_arithmetic(set);
  return set;
}

}  // namespace
}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();

namespace attnkit {
const KernelSet* ATTNKIT_ENTRY() {
  static const KernelSet set = ATTNKIT_NAMESPACE::make_kernel_set();
  return &set;
}
}  // namespace attnkit

#endif
