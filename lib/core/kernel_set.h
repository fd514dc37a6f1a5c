// What one CPU target provides. Kernels are stateless, and neither allocate nor start threads.
//
// A product has a left operand of rows and a right operand of panels. A panel is `panel_width`
// vectors of the same depth, one in each lane, so one step of depth is one contiguous load.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "core/rows.h"

namespace attnkit {

// Which way the summed axis runs in the rows that are being packed.
enum class Depth : std::uint8_t { along_rows, across_rows };

// An operand in 32-bit words: left as [vector][word], right as [word][lane].
struct Operand {
  Matrix words;
  // One factor for each vector, which the product applies. f32 never uses them and integers always
  // do. bf16 uses those of the right operand, if given; its left operand takes no factor.
  float* scales = nullptr;
};

// A whole number of every format's units.
inline constexpr Index kDepthUnit = 32;

struct Format {
  // Depth is padded with zeros to whole units. A product may start at any whole unit.
  Index unit_depth = 1;
  Index unit_words = 1;
  // Packs `factor` times the source; a right operand takes at most one panel of vectors. `work`
  // holds work_size() floats. Approximate formats return the largest L2 norm of a vector; for a
  // left operand it is infinite if any element is not finite.
  float (*pack)(const Rows& source, Depth depth, float factor, const Operand& packed,
                float* work) = nullptr;
  // So many rows of a left operand are interleaved word by word, in the room that they would take
  // apart. A product may start at any whole number of them.
  Index unit_rows = 1;
  // Rows of this type are in this left format already, if they are whole words.
  std::optional<DType> plain_type{};

  constexpr Index words(Index depth) const { return ceil_div(depth, unit_depth) * unit_words; }
  Matrix left_from(const Matrix& left, Index row, Index depth) const {
    return left.from(row, unit_rows * words(depth));
  }
  static constexpr Index work_size(Index depth, Index panel_width) {
    return 3 * round_up(depth, kDepthUnit) * panel_width;
  }
};

// The least and the greatest value in each lane of a panel, if they are tracked. A NaN may upset
// both.
struct Extremes {
  float* least = nullptr;
  float* greatest = nullptr;
  explicit operator bool() const { return least != nullptr; }
};

// Panels that one product takes in turn. Several share a carry, and have no scales or extremes.
struct PanelRun {
  Index count = 1;
  Index right_gap = 0;  // from one to the next, in words
  Index sums_gap = 0;
};

// Whether a panel with so many lanes in use may be multiplied as a narrow one.
constexpr bool is_narrow(Index used, Index panel_width) { return 2 * used <= panel_width; }

// If it has rows, a product leaves its sums alone and writes
// rows[row][lane] = alpha * new sum + beta * rows[row][lane] + offsets[lane].
struct Output {
  Matrix rows{};
  Index columns = 0;  // whole panels, or part of one if KernelSet::writes_part_panels
  float alpha = 1;
  float beta = 0;  // 0: the rows are not read
  const float* offsets = nullptr;
  Index lead = 0;        // a tile prefetches its rows this many bytes ahead of itself
  bool in_bf16 = false;  // two in each word of `rows`, and no beta; see Arithmetic::writes_bf16
};

// sums[row][lane] = left[row]·right[lane] + sums[row][lane] * carry[lane]
struct Product {
  Operand left;   // readable, though not used, up to a multiple of 32 rows
  Operand right;  // in f32 its stride is free, so it may be the caller's own rows
  Index rows = 0;
  Index depth = 0;
  Matrix sums;
  const float* carry = nullptr;  // null: the old sums are not read
  // A panel to prefetch during the last one. Without it, none in the caller's rows is prefetched.
  const float* next_right = nullptr;
  Index lead = 0;  // if given, a lone tile prefetches in order, this many bytes ahead of itself
  Upcoming upcoming{};
  Extremes extremes{};  // extended to take in the new sums
  Output out{};
  PanelRun panels{};
  // If given, the panels are yet to be filled from these rows, and the first tile does that while
  // it multiplies. Only for f32, whole panels, and more rows than one tile has.
  Matrix unpacked{};
  // Only the first half of the lanes of this one panel matter. The second half may get their sums.
  bool narrow = false;
  bool left_by_columns = false;  // its words are [word][row]; see Arithmetic::has_column_tiles
};

// One way to multiply: a format for each side, and the tile that takes them.
struct Arithmetic {
  Format left;
  Format right;
  void (*multiply)(const Product& product) = nullptr;
  // A dot product's typical error, as a share of the product of the two L2 norms; 0 if exact.
  float error = 0;
  // Must bracket a thread's calls to multiply, if set.
  void (*enter)() = nullptr;
  void (*leave)() = nullptr;
  bool has_narrow_tiles = false;  // which never read the second half of a narrow panel's lanes
  bool has_column_tiles = false;  // which read an f32 left operand that is stored by columns
  bool writes_bf16 = false;
};

inline constexpr Index kMostThinRows = 32;
inline constexpr Index kDotGroup = 12;
inline constexpr Index kPairDotColumns = 8;
inline constexpr Index kLargestGroup = 64;

// A few f32 rows, and the stretch of each right row that they meet.
struct ThinPart {
  Matrix left;  // zero past its depth, up to a whole vector
  Index rows = 0;
  Index skip = 0;  // bytes from the start of a right row
  Index length = 0;
  Matrix sums;
  const float* carry = nullptr;  // a factor for each row of the old sums; null: they are not read
  float factor = 1;  // for the new sums of dot_bf16_pairs, which has this in place of a carry
};

// Products whose right operand is read where it lies, and must have a step of 1. A group of right
// rows goes through all the parts before the next is touched, so memory is read once and in order.
struct ThinProduct {
  std::span<const ThinPart> parts{};
  Rows right;
  Upcoming upcoming{};  // row i of these is prefetched while right row i is used
  // A multiple of 4, up to kLargestGroup. dot_rows takes up to kDotGroup, and dot_bf16_pairs a
  // multiple of kPairDotColumns for more than two rows. mix_rows sums each group by itself.
  Index group = 0;
};

// A carry that keeps the old sums as they are, for a thin part or for the widest SVE panel.
alignas(kCacheLine) inline constexpr auto kOnes = [] {
  std::array<float, 128> ones{};
  ones.fill(1);
  return ones;
}();

// What the maximum of no scores is taken to be. With -inf, score - max could be NaN.
inline constexpr float kLowest = std::numeric_limits<float>::lowest();

// The state of an online softmax, one value for each row, padded to the panel width.
struct Running {
  float* max;    // start it at kLowest
  float* sum;    // of exp(score - max)
  float* carry;  // out: the factor that brings what was summed before to the new max
};

// value * row_factors[row] + row_offsets[row] + column_offsets[column]; any may be null.
struct Affine {
  const float* row_factors = nullptr;
  const float* row_offsets = nullptr;
  const float* column_offsets = nullptr;
  bool bypass_cache = false;
};

// One factor for all rows, or one for each.
struct RowFactors {
  float all = 0;
  const float* each = nullptr;
  float operator[](Index row) const { return each != nullptr ? each[row] : all; }
};

// What is added to one query's scores against a run of keys: -inf where a key is hidden.
struct BiasRow {
  Range visible;  // counted from the first key, like `position`
  Rows mask{};    // one row, or none
  float alibi_slope = 0;
  Index position = 0;
};

struct MaskSummary {
  Range visible;  // from the first column that any row leaves visible to the last
  Range plain;    // the start or the end of that, where the mask hides nothing and adds nothing
};

// A panel of scores, to be weighed in place.
struct ScorePanel {
  float* scores;  // [key][lane]
  Index keys;
  Index lanes;  // the rest are left alone
  Running running;
  Extremes extremes;  // if they are known, that saves a pass
};

// Rows of f32 scores, to be weighed.
struct ScoreRows {
  Rows x;  // step 1
  Matrix out;
  Running running;
  bool keep_logs = false;   // write x - max rather than its exponential
  bool prefetches = false;  // what follows each row in memory
};

// Rows of a softmax that have been turned into columns.
struct ScoreColumns {
  Matrix values;
  Index length = 0;  // of a column
  Index columns = 0;
  float* sums = nullptr;  // if given, these get the sums of exp(x - max), and values get x - max
};

inline constexpr Index kSoftmaxWorkRows = 4;

struct KernelSet {
  Index lanes = 0;  // floats in a vector
  Index panel_width = 0;
  Index tile_rows = 0;
  bool for_wide_zen = false;  // AMD's cores with AVX-512, which read memory best in their own ways
  bool writes_part_panels = false;

  Format f32_rows;  // the left operand of thin products; the only left format that takes a factor
  Arithmetic f32;
  Arithmetic f32_by_bf16;  // half-type weights, widened in registers
  Arithmetic f32_by_f16;
  // These two have no `multiply` where the CPU has nothing faster than f32.
  Arithmetic bf16;  // its right format is that of f32_by_bf16
  Arithmetic fast;
  bool has_bf16() const { return bf16.multiply != nullptr; }

  void (*dot_rows)(const ThinProduct&) = nullptr;  // sums[i][j] = left[i]·right[j]
  void (*mix_rows)(const ThinProduct&) = nullptr;  // sums[i] = Σ left[i][j] * right[j]
  // mix_rows for a wide Zen and evenly spaced rows, which it prefetches by itself.
  void (*mix_long_rows)(const ThinProduct&) = nullptr;
  // dot_rows and mix_rows with bf16 on both sides, where that is faster than widening it.
  // dot_bf16_pairs counts its length in words, and has a left format of its own, for bf16 rows of
  // step 1.
  Format pair_rows{};
  void (*dot_bf16_pairs)(const ThinProduct&) = nullptr;
  void (*mix_bf16_pairs)(const ThinProduct&) = nullptr;

  // Replace scores by exp(score - max), and update the running state.
  void (*weigh_panel)(const ScorePanel&) = nullptr;
  void (*weigh_panel_roughly)(const ScorePanel&) = nullptr;
  void (*weigh_rows)(const ScoreRows&) = nullptr;
  void (*weigh_rows_to_bf16)(const ScoreRows&) = nullptr;  // for mix_bf16_pairs; takes no options

  // A whole f32 softmax with the bits that weigh_rows and store give, for rows of step 1 and at
  // least one vector. `work` has kSoftmaxWorkRows rows. Only rows that start on cache lines may
  // bypass the cache.
  void (*softmax_rows)(const Rows& x, const MutableRows& out, const Matrix& work,
                       bool bypass_cache) = nullptr;
  void (*softmax_columns)(const ScoreColumns&) = nullptr;  // in place, with those bits too
  // -log(sum) for each. A sum of 0 or NaN stays as it is.
  void (*log_offsets)(const float* sums, Index count, float* offsets) = nullptr;

  void (*softcap)(float* scores, Index count, float cap) = nullptr;
  void (*build_bias)(const BiasRow&, Index keys, float* bias) = nullptr;
  // Where the bias is -inf the score becomes -inf, whatever it was.
  void (*add_bias)(const float* bias, Index count, float* scores) = nullptr;
  // A bias for a panel of scores, from a row of the mask for each lane in use.
  void (*transpose_mask)(const Rows& mask, const Matrix& bias) = nullptr;
  // In a panel of scores, each lane gets -inf outside its keys from `begins` to `ends`.
  void (*hide_keys)(const float* begins, const float* ends, Index keys, float* scores) = nullptr;
  // And here it loses its slope times each key's distance from its position.
  void (*add_alibi)(const float* slopes, const float* positions, Index keys,
                    float* scores) = nullptr;
  MaskSummary (*summarise_mask)(const Rows& mask) = nullptr;
  bool (*all_finite)(const float* values, Index count) = nullptr;

  // To f32, padded with zeros up to a whole vector.
  void (*widen)(const Rows& source, const Matrix& out) = nullptr;
  // The same, transposed. The last source row is repeated up to `padded_count`, or a little past.
  void (*transpose)(const Rows& source, Index padded_count, const Matrix& out) = nullptr;
  // sums = alpha * sums + beta * addend. A factor of 0 does not read its term.
  void (*add_scaled)(float alpha, const Matrix& sums, RowFactors beta,
                     const Rows& addend) = nullptr;
  void (*store)(const Matrix& values, const Affine&, const MutableRows& out) = nullptr;
  // out[lane][i] = panel[i][lane] * factors[lane] + 0, for an output of step 1. The panel is
  // readable up to a multiple of 8 rows.
  void (*store_panel)(const float* panel, const float* factors, const MutableRows& out) = nullptr;
};

// Holds an arithmetic's registers for a scope.
class ArithmeticScope {
 public:
  explicit ArithmeticScope(const Arithmetic& arithmetic) : leave_(arithmetic.leave) {
    if (arithmetic.enter != nullptr) arithmetic.enter();
  }
  ArithmeticScope(const ArithmeticScope&) = delete;
  ArithmeticScope& operator=(const ArithmeticScope&) = delete;
  ~ArithmeticScope() {
    if (leave_ != nullptr) leave_();
  }

 private:
  void (*leave_)();
};

}  // namespace attnkit
