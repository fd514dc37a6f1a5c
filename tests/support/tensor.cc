#include "support/tensor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace attnkit::test {
namespace {

constexpr std::byte kPoison{0xFF};  // a NaN in every floating-point type

}  // namespace

struct Tensor::Storage {
  explicit Storage(Index needed) {
    const Index usable = round_up(needed, page);
    void* mapping = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) throw std::runtime_error("mmap failed");
    bytes = std::span(static_cast<std::byte*>(mapping) + page, usable);
    if (usable > 0 && mprotect(bytes.data(), usable, PROT_READ | PROT_WRITE) != 0) {
      throw std::runtime_error("mprotect failed");
    }
    std::memset(bytes.data(), static_cast<int>(kPoison), bytes.size());
  }
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage() { munmap(bytes.data() - page, bytes.size() + 2 * page); }

  Index page = sysconf(_SC_PAGESIZE);
  std::span<std::byte> bytes;
};

Tensor::Tensor(DType type, const Dims& sizes, const Dims& steps, Flush flush)
    : MutableView(nullptr, type, sizes, steps), flush_(flush) {
  Index before = 0;  // the elements that lie below the first
  Index reach = 0;
  if (element_count(sizes) > 0) {
    reach = 1;
    for (int axis = 0; axis < rank(); ++axis) {
      const Index span = (sizes[axis] - 1) * steps[axis];
      before += std::max<Index>(-span, 0);
      reach += std::abs(span);
    }
  }
  storage_ = std::make_shared<Storage>(reach * size_of(type));
  const Index slack = std::ssize(storage_->bytes) - reach * size_of(type);
  data = storage_->bytes.data() + (flush == Flush::end ? slack : 0) + before * size_of(type);
}

Tensor::Tensor(const Dims& sizes, DType type, Flush flush)
    : Tensor(type, sizes, row_major_strides(sizes), flush) {}

Tensor Tensor::of(const Dims& sizes, const Values& values, DType type) {
  return Tensor(sizes, type).assign(values);
}

Indices Tensor::offsets() const {
  Indices offsets = {0};
  for (int axis = 0; axis < rank(); ++axis) {
    Indices longer(offsets.size() * shape[axis]);
    auto next = longer.begin();
    for (const Index offset : offsets) {
      for (Index i = 0; i < shape[axis]; ++i) *next++ = offset + i * strides[axis];
    }
    offsets = std::move(longer);
  }
  return offsets;
}

Values Tensor::values() const {
  const Indices places = offsets();
  Values values(places.size());
  std::ranges::transform(places, values.begin(),
                         [&](Index offset) { return load_element(address(offset), dtype); });
  return values;
}

Tensor Tensor::assign(const Values& values) const {
  const Indices places = offsets();
  if (places.size() != values.size()) throw std::logic_error("the wrong number of values");
  for (std::size_t i = 0; i < places.size(); ++i) {
    store_element(address(places[i]), dtype, values[i]);
  }
  return *this;
}

Tensor Tensor::fill(float value) const { return assign(Values(element_count(shape), value)); }

Tensor Tensor::generate(const std::function<float(const Dims&)>& value_at) const {
  Values values(element_count(shape));
  Dims index = shape;
  for (int axis = 0; axis < rank(); ++axis) index[axis] = 0;
  for (float& value : values) {
    value = value_at(index);
    for (int axis = rank() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) index[axis] = 0;
  }
  return assign(values);
}

Tensor Tensor::viewing(const MutableView& view) const {
  Tensor tensor = *this;
  static_cast<MutableView&>(tensor) = view;
  return tensor;
}

Tensor Tensor::slice(int axis, Index begin, Index end) const {
  MutableView view(address(begin * strides[axis]), dtype, shape, strides);
  view.shape[axis] = end - begin;
  return viewing(view);
}

Tensor Tensor::select(int axis, Index index) const {
  MutableView view(address(index * strides[axis]), dtype, {}, {});
  for (int kept = 0; kept < rank(); ++kept) {
    if (kept == axis) continue;
    view.shape.push_back(shape[kept]);
    view.strides.push_back(strides[kept]);
  }
  return viewing(view);
}

Tensor Tensor::with_batch_axis() const {
  MutableView view(data, dtype, {1}, {0});
  for (int axis = 0; axis < rank(); ++axis) {
    view.shape.push_back(shape[axis]);
    view.strides.push_back(strides[axis]);
  }
  return viewing(view);
}

Tensor Tensor::swapped(int first, int second) const { return viewing(transposed(first, second)); }

Tensor Tensor::clone() const { return Tensor(dtype, shape, strides, flush_).assign(values()); }

Tensor Tensor::contiguous(DType type) const { return of(shape, values(), type); }

bool Tensor::gaps_untouched() const {
  std::vector<std::byte> copy(storage_->bytes.begin(), storage_->bytes.end());
  for (const Index offset : offsets()) {
    std::fill_n(copy.begin() + (address(offset) - storage_->bytes.data()), size_of(dtype), kPoison);
  }
  return std::ranges::all_of(copy, [](std::byte byte) { return byte == kPoison; });
}

}  // namespace attnkit::test
