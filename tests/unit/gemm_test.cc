#include <cmath>

#include "support/checks.h"

namespace attnkit::test {
namespace {

// For a sum of `depth` products of unit variance.
Tolerance sum_tolerance(Index depth) {
  return {.absolute = 4e-6 * std::sqrt(static_cast<double>(depth) + 1), .relative = 2e-6};
}

void check_gemm(const Tensor& a, const Tensor& b, const Tensor& out,
                const GemmOptions& options = {}) {
  INFO("a ", describe(a), ", b ", describe(b), ", alpha ", options.alpha, ", beta ", options.beta);
  check_against_oracles({{out, sum_tolerance(a.shape[-1])}},
                        [&](const Context& context, const Outputs& results) {
                          gemm(context, a, b, results[0], options);
                        });
}

void check_linear(const Tensor& x, const LinearWeights& weights, const Tensor& out) {
  INFO("x ", describe(x), ", weight ", describe(weights.weight));
  check_against_oracles({{out, sum_tolerance(x.shape[-1])}},
                        [&](const Context& context, const Outputs& results) {
                          Linear(context, weights)(x, results[0]);
                        });
}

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

TEST_CASE("gemm: few rows on an operand too deep for one block and too large for the caches") {
  Random random(3);
  constexpr Index kDepth = 8203;
  const Index n = 10 + rounds(120);
  for (const Tensor& b : {random.normals({kDepth, n}), random.normals({n, kDepth}).swapped()}) {
    for (const Index m : {1, 3, 4, 5, 7, 11, 12, 16, 17, 32, 33, 37}) {
      if (m < 10 + rounds(30)) check_gemm(random.normals({m, kDepth}), b, Tensor({m, n}));
    }
  }
}

TEST_CASE("gemm: few rows on an operand of middling size, whose rows may be whole pages") {
  for_each_seed(24, [](Random& random) {
    const Index m = random.between(1, 9);
    const Index n = random.pick({190, 210, 1024});
    const Index k = random.between(180, 300);
    const DType type = random.pick({DType::f32, DType::f32, DType::bf16});
    const Tensor b =
        random.chance(70) ? random.normals({k, n}, type) : random.normals({n, k}, type).swapped();
    check_gemm(random.normals({m, k}, type), b, Tensor({m, n}));
  });
}

TEST_CASE("gemm: few rows on a wide operand that is read as interleaved streams") {
  Random random(5);
  constexpr Index kColumns = 17'003;  // more than one task takes
  constexpr Index kDepth = 67;
  const Tensor bias = random.normals({kColumns});
  for (const Tensor& b : {random.normals({kDepth, kColumns}, DType::bf16),
                          random.normals({kColumns, kDepth}).swapped()}) {
    for (const Index m : {1, 5}) {
      check_gemm(random.normals({m, kDepth}), b, Tensor({m, kColumns}), {.bias = bias});
    }
  }
}

TEST_CASE("gemm: more rows than stay in cache, written by the tiles or by a pass of their own") {
  Random random(4);
  const Index m = 520 + rounds(700);
  const Index n = 37 + rounds(110);
  constexpr Index kDepth = 261;
  const Tensor a = random.normals({m, kDepth});
  const Tensor bias = random.normals({n});
  const Tensor spaced_rows = Tensor({m, n + 3}).slice(1, 1, n + 1);
  for (const Tensor& b : {random.normals({kDepth, n}), random.normals({n, kDepth}).swapped()}) {
    check_gemm(a, b, spaced_rows, {.bias = bias});
    check_gemm(a, b, Tensor({m, n}, DType::f16), {.bias = bias});
  }
}

TEST_CASE("gemm: an f32 operand that the tiles read where it lies, or pack as they go") {
  Random random(6);
  constexpr Index kDepth = 259;
  for (const Index n : {32, 147}) {
    for (const Index stride : {n, -n, Index{1031}, Index{-1031}}) {
      const Tensor b = Tensor(DType::f32, {kDepth, n}, {stride, 1}, Flush::end)
                           .assign(random.values(kDepth * n));
      for (const Index m : {8, 12, 14, 25, 75}) {
        check_gemm(random.normals({m, kDepth}), b, Tensor({m, n}));
      }
    }
  }
}

TEST_CASE("gemm: tiles of every height on a transposed left operand, which ends with its memory") {
  Random random(13);
  for (Index m = 1; m <= 37; m += m < 13 ? 1 : 12) {
    const Index k = m < 13 ? 15 : 261;  // few rows take tiles only if they are shallow
    const Tensor a = Tensor(DType::f32, {m, k}, {1, m % 3 == 0 ? -m : m}, Flush::end)
                         .assign(random.values(m * k));
    check_gemm(a, random.normals({75, k}).swapped(), Tensor({m, 75}));
    for (const Index stride : {75, 1031}) {
      const Tensor b = random.normals({k, stride}).slice(1, 0, 75);
      check_gemm(a, b, Tensor({m, 75}));
    }
  }
}

TEST_CASE("gemm: an output that ends with its memory, inside a panel") {
  Random random(14);
  for (Index n = 13; n <= 50; ++n) {
    const DType type = kFloatTypes[n % 3];
    const Tensor x = random.normals({13, 5}, n % 2 == 0 ? type : DType::f32);
    const Tensor weight = random.normals({n, 5}, type);
    const Tensor bias = random.normals({n});
    const Tensor out(DType::f32, {13, n}, {n + 1, 1}, Flush::end);
    check_gemm(x, weight.swapped(), out, {.bias = bias});
    check_linear(x, {weight, bias}, out);
    out.assign(random.values(13 * n));
    check_gemm(x, weight.swapped(), out, {.alpha = -0.7F, .beta = 0.3F, .bias = bias});
  }
}

TEST_CASE("gemm: left rows whose stride is a power of two") {
  Random random(10);
  for (const Index stride : {512, 1024}) {
    const Tensor a = random.normals({37, stride}).slice(1, 0, 259);
    for (const Index n : {47, 261}) check_gemm(a, random.normals({259, n}), Tensor({37, n}));
  }
}

TEST_CASE("gemm: a few tiles of rows on an f32 operand from memory") {
  Random random(7);
  constexpr Index kColumns = 1061;
  constexpr Index kDepth = 991;
  const Tensor b = random.normals({kDepth, kColumns});
  const Tensor bias = random.normals({kColumns});
  for (const Index m : {9, 17}) {
    check_gemm(random.normals({m, kDepth}), b, Tensor({m, kColumns}), {.bias = bias});
  }
}

TEST_CASE("gemm: tiles of every height that prefetch the next tile's columns") {
  Random random(11);
  constexpr Index kDepth = 517;
  const auto check = [&](Index m, Index n, Index stride, DType type) {
    const Tensor b =
        Tensor(type, {kDepth, n}, {stride, 1}, Flush::end).assign(random.values(kDepth * n));
    check_gemm(random.normals({m, kDepth}, type), b, Tensor({m, n}));
  };
  for (const Index m : {1, 2, 3, 4}) check(m, 2047, m == 2 ? 2048 : -2049, DType::f32);
  for (const Index m : {5, 6, 7, 8, 13, 40}) check(m, 571, m % 2 != 0 ? 1024 : -573, DType::f32);
  for (const Index m : {4, 7}) check(m, 576, 576, m == 4 ? DType::f16 : DType::bf16);
}

TEST_CASE("gemm: a shallow operand from memory, with more rows to prefetch than it has depth") {
  Random random(8);
  constexpr Index kColumns = 33'000;
  constexpr Index kDepth = 32;
  const Index m = 33 + rounds(200);
  const Tensor a = random.normals({m, kDepth}, DType::f16);  // is widened into the same scratch
  check_gemm(a, random.normals({kColumns, kDepth}).swapped(), Tensor({m, kColumns}));
}

TEST_CASE("gemm: a large shallow product, which goes down its rows a slice at a time") {
  for_each_seed(4, [](Random& random) {
    const Index m = random.between(260, 300);
    const Index n = random.between(1010, 1060);
    const Index k = random.between(1, 20);
    const DType type = random.pick({DType::f32, DType::bf16});
    const Tensor a = random.input({m, k}, type);
    const Tensor b = random.input({k, n}, type);
    const Tensor bias = random.normals({n});
    check_gemm(a, b, Tensor({m, n}), {.bias = bias});
    check_gemm(a, b, random.normals({m, n}, type), {.beta = 2, .bias = bias});
    check_gemm(a, b, Tensor({n, m}).swapped(), {.alpha = 3, .bias = bias});
    check_linear(a, {b.swapped(), bias}, Tensor({m, n}, type));
  });
}

TEST_CASE("gemm: a large product of no depth still scales all of its output") {
  const Tensor out = Tensor({300, 1000}).fill(3);
  check_gemm(Tensor({300, 0}), Tensor({0, 1000}), out, {.beta = 2});
}

TEST_CASE("gemm: few columns, on left rows from memory that are loaded a slice at a time") {
  Random random(12);
  const auto check = [&](Index n, Index k, DType type) {
    const Tensor a = random.normals({(1 << 22) / k + 1, k}, type);
    check_gemm(a, random.normals({k, n}, type), Tensor({a.shape[0], n}, type));
  };
  check(15, 270, DType::f32);
  if (rounds(100) >= 100) check(33, 250, DType::bf16);
}

TEST_CASE("gemm: a few rows on a large operand whose rows are too short to be streams") {
  Random random(9);
  check_gemm(random.normals({2, 17'203}), random.normals({17'203, 61}), Tensor({2, 61}));
}

TEST_CASE("gemm: so few columns that the transposed product is taken") {
  for_each_seed(24, [](Random& random) {
    const Index n = random.pick({5, 6, 11, 12, 20, 47});
    const Index m = 4 * n + random.between(0, 40);
    const Index k = random.pick({Index{9}, 32 * n + 3});
    const DType type = random.pick({DType::f32, DType::f32, DType::bf16});
    const auto matrix = [&](Index rows, Index columns) {
      return random.chance(50) ? random.normals({rows, columns}, type)
                               : random.normals({columns, rows}, type).swapped();
    };
    const Tensor a = matrix(m, k);
    const Tensor b = matrix(k, n);
    const Tensor bias = random.normals({n});
    check_gemm(a, b, matrix(m, n), {.beta = 2, .bias = bias});
  });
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
