// Seeded choices that are the same with every compiler and standard library.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "support/tensor.h"

namespace attnkit::test {

class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  Index between(Index low, Index high);  // both included
  bool chance(int percent) { return between(0, 99) < percent; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  DType float_type() { return pick({DType::f32, DType::bf16, DType::f16}); }
  // From 1 to `limit`, and most often on or beside a multiple of a tile, vector or block size.
  Index size(Index limit);
  Indices permutation(Index count);

  float normal();  // bell-shaped with variance 1, and within ±3.5
  Values values(Index count, float spread = 1);
  Tensor normals(const Dims& shape, DType type = DType::f32, float spread = 1);
  Tensor matrix(Index rows, Index columns, DType type);  // of those, stored by rows or by columns

  // In any layout that an output may have: padded, permuted or with gaps. It is left as NaN.
  Tensor output(const Dims& shape, DType type);
  // Normal values in such a layout, or with an axis reversed or repeated.
  Tensor input(const Dims& shape, DType type, float spread = 1);

 private:
  std::uint64_t next();
  Dims strides(const Dims& shape);
  Flush flush() { return pick({Flush::start, Flush::end}); }

  std::uint64_t state_;
};

// Sizes on either side of every tile, vector and block edge, up to `limit`.
Indices edge_sizes(Index limit);

// Runs a property once for each seed, and names the seed if it fails.
void for_each_seed(int usual_rounds, const std::function<void(Random&)>& property);

}  // namespace attnkit::test
