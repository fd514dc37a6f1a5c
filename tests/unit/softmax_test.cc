#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

#include "support/checks.h"

namespace attnkit::test {
namespace {

constexpr float kLn2 = std::numbers::ln2_v<float>;
// Lengths for the short-row, vector and chunked schedules.
constexpr std::array<Index, 4> kRowLengths = {3, 37, 300, 20001};

Tensor softmax_of(const Context& context, const Tensor& x, const SoftmaxOptions& options = {}) {
  const Tensor out = Tensor(x.shape, x.dtype).fill(7);
  softmax(context, x, out, options);
  return out;
}

void check_softmax(const Tensor& x, const Tensor& out, const SoftmaxOptions& options) {
  INFO("x ", describe(x), ", axis ", options.axis, ", log ", options.log);
  const Tolerance tolerance = {.absolute = options.log ? 4e-6 : 0, .relative = 4e-6};
  check_against_oracles({{out, tolerance}}, [&](const Context& context, const Outputs& results) {
    softmax(context, x, results[0], options);
  });
}

// Gives `check` three rows [3, length] of zeros in each type, stored by row and then by column.
void for_each_three_rows(const std::function<void(const Context&, const Tensor&)>& check) {
  for_each_context(all_subjects(), [&](const Context& context) {
    for (const DType type : kFloatTypes) {
      for (const Index length : kRowLengths) {
        check(context, Tensor({3, length}, type).fill(0));
        check(context, Tensor({length, 3}, type).fill(0).swapped());
      }
    }
  });
}

TEST_CASE("softmax: values worked by hand") {
  for_each_context(all_subjects(), [](const Context& context) {
    const Tensor x = Tensor::of({2, 3}, {0, 0, kLn2, 0, 2 * kLn2, 0});
    CHECK_CLOSE(softmax_of(context, x), {0.25F, 0.25F, 0.5F, 1 / 6.F, 4 / 6.F, 1 / 6.F}, {});
    CHECK_CLOSE(softmax_of(context, x, {.axis = 0}), {0.5F, 0.2F, 2 / 3.F, 0.5F, 0.8F, 1 / 3.F},
                {});
    CHECK_CLOSE(softmax_of(context, x.select(0, 0), {.log = true}), {-2 * kLn2, -2 * kLn2, -kLn2},
                {});
  });
}

TEST_CASE("softmax: the largest finite values do not overflow") {
  for_each_context(all_subjects(), [](const Context& context) {
    const float most = std::numeric_limits<float>::max();
    const Tensor x = Tensor::of({3, 3}, {most, most, -most, -most, -most, -kInf, 1e4F, 1e4F, 0});
    CHECK_CLOSE(softmax_of(context, x), {0.5F, 0.5F, 0, 0.5F, 0.5F, 0, 0.5F, 0.5F, 0}, {});
    CHECK_CLOSE(softmax_of(context, x.slice(0, 1, 3), {.log = true}),
                {-kLn2, -kLn2, -kInf, -kLn2, -kLn2, -1e4F - kLn2}, {});
  });
}

TEST_CASE("softmax: -inf gives exactly 0, and a row of it gives zeros") {
  for_each_three_rows([](const Context& context, const Tensor& x) {
    const Index length = x.shape[1];
    x.fill(-kInf);
    x.select(0, 0).slice(0, 0, 1).fill(0);
    x.select(0, 2).slice(0, length - 1, length).fill(0);
    Values expected = x.values();
    CHECK_EXACTLY(softmax_of(context, x, {.log = true}), expected);
    for (float& value : expected) value = std::exp(value);
    CHECK_EXACTLY(softmax_of(context, x), expected);
  });
}

TEST_CASE("softmax: NaN spreads over its row and no further") {
  for_each_three_rows([](const Context& context, const Tensor& x) {
    const Index length = x.shape[1];
    const float share = 1 / static_cast<float>(length);
    for (const float rest : {1.0F, -kInf}) {
      for (const Index place : {Index{0}, length / 2, length - 1}) {
        x.select(0, 1).fill(rest).slice(0, place, place + 1).fill(kNaN);
        const bool log = place == 0;
        Values expected(3 * length, log ? std::log(share) : share);
        std::fill_n(expected.begin() + length, length, kNaN);
        CHECK_CLOSE(softmax_of(context, x, {.log = log}), expected, {});
      }
    }
  });
}

TEST_CASE("softmax: NaN and infinities in rows that lie across the lanes") {
  Random random(2);
  for (const Index length : {1, 2, 9, 70}) {
    const Tensor x = random.normals({length, 37});
    x.select(1, 3).fill(-kInf);
    x.select(1, 8).slice(0, 0, 1).fill(-kInf);
    x.select(1, 17).slice(0, length - 1, length).fill(kNaN);
    x.select(1, 36).slice(0, 0, 1).fill(kInf);
    for (const bool log : {false, true}) check_softmax(x, Tensor(x.shape), {.axis = 0, .log = log});
  }
}

TEST_CASE("softmax: rows that lie side by side, but are too few or too long for the lanes") {
  Random random(4);
  for (const Index rows : {2, 7, 8, 21}) {
    for (const Index length : {50, 4100}) {
      const Tensor x = random.normals({length, rows}, random.float_type());
      check_softmax(x, Tensor(x.shape), {.axis = 0, .log = random.chance(50)});
    }
  }
}

TEST_CASE("softmax: more rows across the lanes than are weighed together") {
  Random random(3);
  const Tensor x = random.normals({2, 40'003});
  check_softmax(x, Tensor(x.shape), {.axis = 0});
}

TEST_CASE("softmax: sizes on either side of every vector and chunk edge") {
  Random random(1);
  for (const Index size : edge_sizes(16385)) {
    for (const DType type : kFloatTypes) {
      const Tensor x = random.normals({size > 300 ? 2 : 5, size}, type, 3);
      check_softmax(x, Tensor(x.shape, type), {.log = random.chance(50)});
      if (size > 1025) continue;
      check_softmax(x, Tensor(x.shape, type), {.axis = 0, .log = random.chance(50)});
      const Tensor columns = x.swapped().contiguous(type);
      check_softmax(columns, Tensor(columns.shape, type), {.axis = 0, .log = random.chance(50)});
    }
  }
}

TEST_CASE("softmax: long rows whose maximum keeps rising") {
  for (const Index rows : {1, 9}) {
    const Index length = 20'000 + rounds(50'000);
    const Tensor x = Tensor({rows, length}).generate([&](const Dims& index) {
      return static_cast<float>(21 * index[1]) / static_cast<float>(length);
    });
    for (const bool log : {false, true}) check_softmax(x, Tensor(x.shape), {.log = log});
  }
}

TEST_CASE("softmax: long f32 rows, whose whole chunks wait in the output, in place too") {
  Random random(7);
  for (const Index length : {4096, 8192, 8197}) {
    for (const bool log : {false, true}) {
      const Tensor x = random.normals({3, length + 5}).slice(1, 2, length + 2);
      check_softmax(x, x.clone(), {.log = log});
      for_each_context(kernel_subjects(), [&](const Context& context) {
        const Tensor apart(x.shape);
        const Tensor in_place = x.clone();
        softmax(context, x, apart, {.log = log});
        softmax(context, in_place, in_place, {.log = log});
        CHECK_SAME_BITS(in_place, apart);
      });
    }
  }
}

TEST_CASE("softmax: random shapes, axes, layouts and types, in place too") {
  for_each_seed(300, [](Random& random) {
    Dims shape;
    Index room = 30'000;
    for (Index axes = random.between(1, 5); axes > 0; --axes) {
      shape.push_back(random.size(std::min<Index>(room, random.pick({4, 70, 30'000}))));
      room /= shape[-1];
    }
    const SoftmaxOptions options = {
        .axis = static_cast<int>(random.between(-shape.rank(), shape.rank() - 1)),
        .log = random.chance(40)};
    const Tensor x = random.input(shape, random.float_type(), 3);
    const Tensor out = random.output(shape, random.chance(60) ? x.dtype : random.float_type());
    check_softmax(x, out, options);

    for_each_context(kernel_subjects(), [&](const Context& context) {
      const Tensor in_place = out.clone().assign(x.values());
      softmax(context, in_place, out, options);
      softmax(context, in_place, in_place, options);
      CHECK_SAME_BITS(in_place, out);
    });
  });
}

TEST_CASE("softmax: more than 2^31 elements, in place" * doctest::test_suite("full")) {
  const Dims shape = {65537, 32768};
  constexpr std::uint16_t kTwoToMinus15 = 0x0200;
  std::vector<std::uint16_t> elements(element_count(shape));
  const MutableView x(elements.data(), DType::f16, shape);
  for_each_context(kernel_subjects(), [&](const Context& context) {
    std::memset(x.data, 0, elements.size() * sizeof elements[0]);
    softmax(context, x, x);
    CHECK(elements.front() == kTwoToMinus15);
    CHECK(std::memcmp(x.address(0), x.address(1), (elements.size() - 1) * sizeof elements[0]) == 0);
  });
}

}  // namespace
}  // namespace attnkit::test
