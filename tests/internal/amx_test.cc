// The model is also one of the subjects of every kernel test. These cover what is particular to
// AMX.
#include <doctest/doctest.h>

#include <vector>

#include "attnkit/attnkit.h"
#include "internal/amx_model.h"
#include "ops/self_check.h"

namespace attnkit::test {
namespace {

bool model_is_built() {
  if (amx_model_kernels() == nullptr) MESSAGE("SKIPPED: this build leaves out the AMX model");
  return amx_model_kernels() != nullptr;
}

Index tile_products_in_attention(DType type, Precision precision) {
  const Dims shape = {1, 1, 64, 64};
  std::vector<std::byte> input(element_count(shape) * size_of(type));
  std::vector<std::byte> output(input.size());
  const MutableView x(input.data(), type, shape);
  for (Index i = 0; i < element_count(shape); ++i) {
    store_element(x.address(i), type, static_cast<float>(i % 7) / 8);
  }
  const Context context({.backend = amx_model_backend(), .threads = 1});
  const Index before = AmxModel::dot_products();
  attention(context, x, x, x, {output.data(), type, shape}, {.precision = precision});
  CHECK_FALSE(AmxModel::configured());
  return AmxModel::dot_products() - before;
}

TEST_CASE("AMX: bf16 and fast f32 run on the tiles and release them, and exact f32 stays off") {
  if (!model_is_built()) return;
  const Index two_products = 2 * (64 / 16) * (64 / 16) * (64 / 32);
  CHECK(tile_products_in_attention(DType::bf16, Precision::exact) == two_products);
  CHECK(tile_products_in_attention(DType::f32, Precision::fast) == 3 * two_products);
  CHECK(tile_products_in_attention(DType::f32, Precision::exact) == 0);
}

TEST_CASE("AMX: the known-answer check passes sound tiles and refuses faulty ones") {
  if (!model_is_built()) return;
  KernelSet kernels = *amx_model_kernels();
  CHECK(multiplies_correctly(kernels));
  kernels.bf16.multiply = [](const Product& product) {
    amx_model_kernels()->bf16.multiply(product);
    product.sums[product.rows - 1][2] += 1;
  };
  CHECK_FALSE(multiplies_correctly(kernels));
}

}  // namespace
}  // namespace attnkit::test
