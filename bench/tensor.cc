#include "bench/tensor.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <random>

namespace attnkit::bench {

Tensor::Tensor(DType type, const Dims& shape, float deviation) {
  constexpr std::align_val_t kCacheLine{64};
  const std::int64_t count = element_count(shape);
  memory = {operator new(count * size_of(type), kCacheLine),
            [](void* data) { operator delete(data, kCacheLine); }};
  view = {memory.get(), type, shape};

  // Drawing every value would take longer than timing the case. A prime period keeps rows distinct.
  constexpr std::int64_t kPeriod = 65521;
  static std::mt19937 generator;
  std::normal_distribution<float> normal(0, deviation);
  for (std::int64_t index = 0; index < std::min(count, kPeriod); ++index) {
    store_element(view.address(index), type, normal(generator));
  }
  for (std::int64_t index = kPeriod; index < count; index += kPeriod) {
    std::memcpy(view.address(index), view.data, std::min(kPeriod, count - index) * size_of(type));
  }
}

}  // namespace attnkit::bench
