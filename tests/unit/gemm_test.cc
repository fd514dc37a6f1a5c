#include "support/checks.h"
#include "support/product_checks.h"

namespace attnkit::test {
namespace {

// Through Linear, and through gemm with any layouts.
void check_product(Random& random, Index m, Index n, Index k, DType type) {
  const Tensor a = random.input({m, k}, type);
  const Tensor b = random.input({k, n}, type);
  const Tensor bias = random.input({n}, type);
  check_gemm(a, b, random.output({m, n}, type));
  check_linear(a, {b.swapped(), bias}, random.output({m, n}, type));
}

TEST_CASE("gemm: a product worked by hand") {
  for_each_context(all_subjects(), [](const Context& context) {
    for (const DType type : kFloatTypes) {
      const Tensor a = Tensor::of({2, 3}, {1, 2, 3, 4, 5, 6}, type);
      const Tensor b = Tensor::of({3, 2}, {7, 8, 9, 10, 11, 12}, type);
      const Tensor bias = Tensor::of({2}, {1, -1}, type);
      const Tensor out({2, 2}, type);
      gemm(context, a, b, out);
      CHECK_EXACTLY(out, {58, 64, 139, 154});
      gemm(context, a, b, out.assign({1, 2, 3, 4}), {.alpha = 0.5F, .beta = 2, .bias = bias});
      CHECK_EXACTLY(out, {32, 35, 76.5F, 84});
      Linear(context, {b.swapped(), bias})(a, out);
      CHECK_EXACTLY(out, {59, 63, 140, 153});
    }
  });
}

TEST_CASE("gemm: batch axes broadcast") {
  const Tensor a = Tensor::of({2, 1, 1, 1}, {1, 2});
  const Tensor b = Tensor::of({3, 1, 1}, {10, 20, 30});
  REQUIRE(to_string(gemm_shape(a, b)) == "[2, 3, 1, 1]");
  for_each_context(all_subjects(), [&](const Context& context) {
    const Tensor out({2, 3, 1, 1});
    gemm(context, a, b, out);
    CHECK_EXACTLY(out, {10, 20, 30, 20, 40, 60});
  });
}

TEST_CASE("gemm: what BLAS does not read is not read") {
  for_each_context(all_subjects(), [](const Context& context) {
    for (const Index size : {1, 4, 37}) {
      const Dims square = {size, size};
      const auto all = [&](float value) { return Values(size * size, value); };
      const Tensor ones = Tensor(square).fill(1);
      const Tensor nans(square);
      const Tensor out(square);
      gemm(context, Tensor({size, 0}), Tensor({0, size}), out.fill(3), {.beta = 2});
      CHECK_EXACTLY(out, all(6));
      gemm(context, Tensor({size, 0}), Tensor({0, size}), out.fill(kNaN));
      CHECK_EXACTLY(out, all(0));
      gemm(context, ones, ones, out.fill(kNaN));
      CHECK_EXACTLY(out, all(static_cast<float>(size)));
      gemm(context, nans, nans, out.fill(3), {.alpha = 0, .beta = 1, .bias = ones.select(0, 0)});
      CHECK_EXACTLY(out, all(4));
      Linear(context, {Tensor({size, 0}), ones.select(0, 0)})(Tensor({size, 0}), out.fill(kNaN));
      CHECK_EXACTLY(out, all(1));
    }
  });
}

TEST_CASE("gemm: NaN and inf reach only their own row and column") {
  for_each_context(all_subjects(), [](const Context& context) {
    for (const DType type : kFloatTypes) {
      for (const Index m : {3, 29}) {
        const Tensor a = Tensor({m, 35}, type).fill(1);
        const Tensor b = Tensor({35, 19}, type).fill(1);
        a.select(0, 1).slice(0, 0, 1).fill(kNaN);
        b.select(1, 18).slice(0, 34, 35).fill(kInf);
        const Tensor expected = Tensor({m, 19}).fill(35);
        expected.select(1, 18).fill(kInf);
        expected.select(0, 1).fill(kNaN);
        const Tensor out({m, 19}, type);
        gemm(context, a, b, out);
        CHECK_EXACTLY(out, expected.values());
        Linear(context, {b.swapped()})(a, out.fill(0));
        CHECK_EXACTLY(out, expected.values());
      }
    }
  });
}

TEST_CASE("gemm: few rows or columns that lie side by side, and end in part of a vector") {
  for_each_context(all_subjects(), [](const Context& context) {
    for (const Index depth : {35, 40}) {
      const Tensor tall = Tensor({50, depth}).fill(1);
      const Tensor narrow = Tensor({depth, 2}).fill(1);
      narrow.select(0, depth - 1).slice(0, 1, 2).fill(kInf);
      const Tensor expected = Tensor({50, 2}).fill(static_cast<float>(depth));
      expected.select(1, 1).fill(kInf);
      const Tensor out({50, 2});
      gemm(context, tall, narrow, out);
      CHECK_EXACTLY(out, expected.values());
      gemm(context, narrow.swapped(), tall.swapped(), out.fill(0).swapped());
      CHECK_EXACTLY(out, expected.values());
    }
  });
}

TEST_CASE("gemm: sums are f32, and f32 operands keep every bit") {
  for_each_context(all_subjects(), [](const Context& context) {
    for (const DType type : kFloatTypes) {
      for (const Index m : {1, 20}) {
        const Tensor ones = Tensor({4096, 3}, type).fill(1);
        const Tensor sums({m, 3}, type);
        gemm(context, Tensor({m, 4096}, type).fill(1), ones, sums);
        CHECK_EXACTLY(sums, Values(m * 3, 4096));

        const float fine = 1 + 0x1p-23F;
        const Tensor out({m, 3});
        Linear(context, {ones.slice(0, 0, 1).swapped()})(Tensor({m, 1}).fill(fine), out);
        CHECK_EXACTLY(out, Values(m * 3, fine));
      }
    }
  });
}

TEST_CASE("gemm: sizes on either side of every tile edge") {
  Random random(1);
  for (const Index size : edge_sizes(rounds(1025) + 33)) {
    for (const DType type : kFloatTypes) {
      check_product(random, size, 35, 19, type);
      for (const Index m : {2, 27}) {
        check_product(random, m, size, 19, type);
        check_product(random, m, 35, size, type);
      }
    }
  }
}

TEST_CASE("gemm: all four transposes of a product of many blocks") {
  Random random(2);
  const Index m = 50 + rounds(100);
  const Index n = 70 + rounds(500);
  const Index k = 530;
  const Tensor out = random.normals({m, n}, DType::bf16);
  for (const Tensor& a : {random.normals({m, k}), random.normals({k, m}).swapped()}) {
    for (const Tensor& b : {random.normals({k, n}), random.normals({n, k}).swapped()}) {
      check_gemm(a, b, out, {.beta = 1});
    }
  }
}

TEST_CASE("gemm: random shapes, layouts, types and options") {
  for_each_seed(300, [](Random& random) {
    const Index m = random.size(random.pick({9, 100}));
    const Index n = random.size(140);
    const Index k = random.size(random.pick({70, 530}));
    Dims a_shape;
    Dims b_shape;
    for (int axes = m * n * k > 100'000 ? 0 : random.pick({0, 1, 2, 3}); axes > 0; --axes) {
      const Index size = random.between(1, 3);
      a_shape.push_back(random.chance(30) ? 1 : size);
      if (b_shape.rank() > 0 || random.chance(60)) b_shape.push_back(random.chance(30) ? 1 : size);
    }
    if (random.chance(50)) std::swap(a_shape, b_shape);
    for (const Index size : {m, k}) a_shape.push_back(size);
    for (const Index size : {k, n}) b_shape.push_back(size);
    const Tensor a = random.input(a_shape, random.float_type());
    const Tensor b = random.input(b_shape, random.chance(50) ? a.dtype : random.float_type());
    const Tensor bias = random.input({n}, random.float_type());
    const Tensor out = random.output(gemm_shape(a, b), random.float_type());
    GemmOptions options = {.alpha = random.pick({1.0F, 1.0F, -0.7F, 0.0F}),
                           .beta = random.pick({0.0F, 0.0F, 1.0F, -0.3F})};
    if (options.beta != 0) out.assign(random.values(element_count(out.shape)));
    if (random.chance(50)) options.bias = bias;
    check_gemm(a, b, out, options);
  });
}

TEST_CASE("Linear: random shapes, layouts and types") {
  for_each_seed(200, [](Random& random) {
    const Index in = random.size(random.pick({70, 530}));
    const Index features = random.size(200);
    Dims shape;
    const int row_axes = random.pick({0, 1, 1, 2, 3});
    for (int axis = 0; axis < row_axes; ++axis) shape.push_back(random.size(row_axes > 1 ? 5 : 70));
    shape.push_back(in);
    const Tensor x = random.input(shape, random.float_type());
    const Tensor weight = random.input({features, in}, random.float_type());
    const Tensor bias = random.input({features}, random.float_type());
    LinearWeights weights = {weight};
    if (random.chance(60)) weights.bias = bias;
    shape[-1] = features;
    check_linear(x, weights, random.output(shape, random.float_type()));
  });
}

TEST_CASE("Linear: outlives its weights and its Context") {
  for (const Subject& subject : all_subjects()) {
    CAPTURE(subject.name);
    const Linear linear(subject.context(), {Tensor::of({1, 2}, {2, 3}), Tensor::of({1}, {1})});
    CHECK(linear.in_features() == 2);
    CHECK(linear.out_features() == 1);
    const Tensor out({1});
    linear(Tensor::of({2}, {10, 100}), out);
    CHECK_EXACTLY(out, {321});
  }
}

}  // namespace
}  // namespace attnkit::test
