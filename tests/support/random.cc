#include "support/random.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <numbers>
#include <numeric>

#include "support/subjects.h"

namespace attnkit::test {

std::uint64_t Random::next() {  // SplitMix64
  std::uint64_t bits = state_ += 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

Index Random::between(Index low, Index high) {
  return low + static_cast<Index>(next() % static_cast<std::uint64_t>(high - low + 1));
}

Index Random::size(Index limit) {
  if (chance(30)) return between(1, limit);
  const Indices edges = edge_sizes(limit);
  return edges[between(0, std::ssize(edges) - 1)];
}

Indices Random::permutation(Index count) {
  Indices order(count);
  std::ranges::iota(order, 0);
  for (Index i = count - 1; i > 0; --i) std::swap(order[i], order[between(0, i)]);
  return order;
}

float Random::normal() {
  std::uint64_t bits = next();
  float sum = 0;
  for (int part = 0; part < 4; ++part, bits >>= 16) sum += static_cast<float>(bits & 0xFFFF);
  return (sum / 0xFFFF - 2) * std::numbers::sqrt3_v<float>;
}

Values Random::values(Index count, float spread) {
  Values drawn(count);
  for (float& value : drawn) value = spread * normal();
  return drawn;
}

Tensor Random::normals(const Dims& shape, DType type, float spread) {
  return Tensor::of(shape, values(element_count(shape), spread), type);
}

Dims Random::strides(const Dims& shape) {
  Dims steps = row_major_strides(shape);
  if (shape.rank() == 0 || chance(35)) return steps;
  const bool unit_last_axis = chance(60);
  Indices inner_first = permutation(shape.rank() - (unit_last_axis ? 1 : 0));
  if (unit_last_axis) inner_first.insert(inner_first.begin(), shape.rank() - 1);
  Index stride = unit_last_axis ? 1 : pick({1, 1, 2});
  for (const Index axis : inner_first) {
    steps[static_cast<int>(axis)] = stride;
    stride = stride * std::max<Index>(shape[static_cast<int>(axis)], 1) + pick({0, 0, 1, 5});
  }
  return steps;
}

Tensor Random::matrix(Index rows, Index columns, DType type) {
  return chance(50) ? normals({rows, columns}, type) : normals({columns, rows}, type).swapped();
}

Tensor Random::output(const Dims& shape, DType type) {
  return {type, shape, strides(shape), flush()};
}

Tensor Random::input(const Dims& shape, DType type, float spread) {
  Dims steps = strides(shape);
  if (shape.rank() > 0 && chance(15)) {
    const auto axis = static_cast<int>(between(0, shape.rank() - 1));
    steps[axis] *= pick({-1, -1, 0});
  }
  return Tensor(type, shape, steps, flush()).assign(values(element_count(shape), spread));
}

Indices edge_sizes(Index limit) {
  Indices sizes;
  for (const Index edge :
       {2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512, 1024, 2048, 8192, 16384}) {
    for (Index size = edge - 1; size <= std::min(edge + 1, limit); ++size) {
      if (sizes.empty() || size > sizes.back()) sizes.push_back(size);
    }
  }
  return sizes;
}

void for_each_seed(int usual_rounds, const std::function<void(Random&)>& property) {
  for (int seed = 0; seed < rounds(usual_rounds); ++seed) {
    CAPTURE(seed);
    Random random(seed);
    property(random);
  }
}

}  // namespace attnkit::test
