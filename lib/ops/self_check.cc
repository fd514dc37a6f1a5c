#include "ops/self_check.h"

#include <vector>

#include "core/executor.h"
#include "ops/gemm.h"

namespace attnkit {

bool multiplies_correctly(const KernelSet& kernels) {
  constexpr Index kRows = 41;
  constexpr Index kColumns = 35;
  constexpr Index kDepth = 67;
  // Small integers, so that every sum is exact.
  const auto left = [](Index i, Index k) { return static_cast<float>((3 * i + k * k) % 11 - 5); };
  const auto right = [](Index k, Index j) {
    return static_cast<float>((k * j + 2 * k + j) % 13 - 6);
  };

  std::vector<std::uint16_t> a(kRows * kDepth);
  std::vector<std::uint16_t> b(kDepth * kColumns);
  for (Index k = 0; k < kDepth; ++k) {
    for (Index i = 0; i < kRows; ++i) store_element(&a[i * kDepth + k], DType::bf16, left(i, k));
    for (Index j = 0; j < kColumns; ++j)
      store_element(&b[k * kColumns + j], DType::bf16, right(k, j));
  }
  std::vector<float> out(kRows * kColumns);
  Executor executor(1, {});
  run_gemm({kernels, executor, {}}, {.a = {a.data(), DType::bf16, {kRows, kDepth}},
                                     .b = {b.data(), DType::bf16, {kDepth, kColumns}},
                                     .out = {out.data(), {kRows, kColumns}}});

  for (Index i = 0; i < kRows * kColumns; ++i) {
    float expected = 0;
    for (Index k = 0; k < kDepth; ++k) expected += left(i / kColumns, k) * right(k, i % kColumns);
    if (out[i] != expected) return false;
  }
  return true;
}

}  // namespace attnkit
