// A product for each of the ways that a plan can choose to read its operands.
#include "support/checks.h"
#include "support/product_checks.h"

namespace attnkit::test {
namespace {

TEST_CASE("gemm: few rows on an operand too deep for one block and too large for the caches") {
  Random random(3);
  constexpr Index kDepth = 8203;
  const Index n = 10 + rounds(250);  // in full, too wide to be summed in spans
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

TEST_CASE("gemm: bf16 whose rows may or may not be whole words") {
  for_each_seed(100, [](Random& random) {
    const auto matrix = [&](Index rows, Index columns) {
      const Index before = random.pick({0, 0, 0, 1});
      const Index stride = before + columns + random.pick({0, 0, 1, 2});
      return Tensor(DType::bf16, {rows, before + columns}, {stride, 1},
                    random.pick({Flush::start, Flush::end}))
          .slice(1, before, before + columns);
    };
    const Index m = random.between(7, 60);
    const Index n = random.size(100);
    const Index k = random.size(300);
    const Tensor x = matrix(m, k).assign(random.values(m * k));
    const Tensor weight = random.normals({n, k}, DType::bf16);
    const Tensor bias = random.normals({n});
    check_gemm(x, weight.swapped(), matrix(m, n), {.alpha = -0.7F});
    check_linear(x, {weight, bias}, matrix(m, n));
  });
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
  check(8, 571, 1024, DType::f32);  // the tallest thin tile needs rows that share sets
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

TEST_CASE("gemm: a small output of great depth, which is a sum over spans and what they leave") {
  for_each_seed(16, [](Random& random) {
    const Index m = random.between(3, 40);
    const Index n = random.between(14, 40);
    const Index k = random.pick({4096, 4097, 4159, 17'003});
    const DType type = random.pick({DType::f32, DType::f32, DType::bf16, DType::f16});
    const Tensor a = random.input({m, k}, type);
    const Tensor b = random.input({k, n}, type);
    const Tensor bias = random.normals({n});
    check_gemm(a, b, random.output({m, n}, type), {.bias = bias});
    check_gemm(a, b, random.normals({n, m}).swapped(), {.alpha = -0.7F, .beta = 2, .bias = bias});
  });
}

TEST_CASE("gemm: a batch of matrices so small that a task takes several") {
  for_each_seed(40, [](Random& random) {
    const Index outer = random.between(3, 9);
    const Index inner = random.between(6, 13);
    const Index m = random.size(14);
    const Index n = random.size(35);
    const Index k = random.size(20);
    const DType type = random.float_type();
    const Tensor bias = random.normals({n});
    check_gemm(random.input({outer, inner, m, k}, type),
               random.input({random.chance(70) ? outer : 1, inner, k, n}, type),
               random.output({outer, inner, m, n}, type), {.bias = bias});
  });
}

TEST_CASE("gemm: a few rows on each of many small operands, too many for the caches") {
  Random random(15);
  const Index batch = 700;
  const Tensor a = random.normals({batch, 2, 80});
  const Tensor b = random.normals({batch, 80, 80});
  for (const Tensor& right : {b, b.swapped()}) check_gemm(a, right, Tensor({batch, 2, 80}));
}

TEST_CASE("gemm: so few columns that the transposed product is taken") {
  for_each_seed(24, [](Random& random) {
    const Index n = random.pick({5, 6, 11, 12, 20, 47});
    const Index m = 4 * n + random.between(0, 40);
    const Index k = random.pick({Index{9}, 40 * n + 3});
    const DType type = random.pick({DType::f32, DType::f32, DType::bf16});
    const Tensor a = random.matrix(m, k, type);
    const Tensor b = random.matrix(k, n, type);
    const Tensor bias = random.normals({n});
    check_gemm(a, b, random.matrix(m, n, type), {.beta = 2, .bias = bias});
  });
}

}  // namespace
}  // namespace attnkit::test
