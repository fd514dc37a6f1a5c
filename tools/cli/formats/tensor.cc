#include "formats/tensor.h"

#include <unistd.h>

#include <new>

#include "formats/text.h"

namespace attnkit::cli {

MutableTensor::MutableTensor(DType type, const Dims& shape) : view(nullptr, type, shape) {
  const std::int64_t bytes = element_count(shape) * size_of(type);
  const std::int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (bytes > memory) {
    refuse("a tensor of ", type, " ", shape, " needs ", bytes >> 20, " MiB, and this machine has ",
           memory >> 20, " MiB");
  }
  constexpr std::align_val_t kCacheLine{64};
  owner = {operator new(bytes, kCacheLine), [](void* data) { operator delete(data, kCacheLine); }};
  view.data = owner.get();
}

}  // namespace attnkit::cli
