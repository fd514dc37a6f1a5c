// Combining attention results over parts of the keys.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/backend.h"
#include "core/kernel_set.h"
#include "ops/blocking/merge.h"

namespace attnkit {

// The denominator of a softmax: exp(max) * sum.
struct Denominator {
  float max;
  float sum;

  float reciprocal() const { return sum == 0 ? 0 : 1 / sum; }
  float log() const { return max + std::log(sum); }

  // exp(max - greatest), but 0 only if there were no keys: a NaN among their values must show.
  float weight_beside(float greatest) const {
    if (max == -std::numeric_limits<float>::infinity()) return 0;
    const float drop = max - greatest;
    return drop == 0 ? 1 : std::max(std::exp(drop), std::numeric_limits<float>::min());
  }
};

struct MergeScratch {
  MergeScratch(Arena& arena, Index rows, Index length, Index panel_width)
      : rows(rows),
        sums(take_matrix(arena, rows, length, panel_width)),
        totals(arena.take<Denominator>(rows)) {}

  Index rows;  // that are merged together
  Matrix sums;
  Denominator* totals;  // of the rows that were merged last
};

// Writes the rows that some parts make together. values_of(part) gives a part's weighted sums of
// values, not yet divided, and `denominators` is [row][part].
template <class ValuesOf>
void merge_rows(const KernelSet& kernels, Index parts, const Denominator* denominators,
                const ValuesOf& values_of, const MergeScratch& scratch, const MutableRows& out) {
  std::array<float, kMostMergedRows> factors;
  std::array<double, kMostMergedRows> sums;
  for (Index row = 0; row < out.count; ++row) {
    float max = kLowest;
    for (Index part = 0; part < parts; ++part)
      max = std::max(max, denominators[row * parts + part].max);
    scratch.totals[row].max = max;
    sums[row] = 0;
  }
  for (Index part = 0; part < parts; ++part) {
    for (Index row = 0; row < out.count; ++row) {
      const Denominator& denominator = denominators[row * parts + part];
      factors[row] = denominator.weight_beside(scratch.totals[row].max);
      sums[row] += double{factors[row]} * denominator.sum;
    }
    kernels.add_scaled(part > 0 ? 1 : 0, scratch.sums, {.each = factors.data()}, values_of(part));
  }
  for (Index row = 0; row < out.count; ++row) {
    scratch.totals[row].sum = static_cast<float>(sums[row]);
    factors[row] = scratch.totals[row].reciprocal();
  }
  kernels.store(scratch.sums, {.row_factors = factors.data()}, out);
}

void run_merge(const BackendSetup& setup, const MergeProblem& problem);

}  // namespace attnkit
