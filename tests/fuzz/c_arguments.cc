#include "c_arguments.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>

#include "fuzzer.h"

namespace {

using Limits = std::numeric_limits<std::int64_t>;
constexpr std::int64_t kPastLimit = std::int64_t{1} << 50;

bool is_huge(std::int64_t value) { return value >= kPastLimit || value <= -kPastLimit; }

std::int64_t size_of(std::int32_t dtype) {
  if (dtype == ATTNKIT_BOOL) return 1;
  return dtype == ATTNKIT_BF16 || dtype == ATTNKIT_F16 ? 2 : 4;
}

}  // namespace

std::int64_t Arguments::below(std::int64_t limit) {
  if (bytes_.empty()) return 0;
  const std::uint8_t byte = bytes_.front();
  bytes_ = bytes_.subspan(1);
  return byte % limit;
}

bool Arguments::go_wrong() {
  const bool wrong = below(256) == 0xEE;
  gone_wrong_ |= wrong;
  return wrong;
}

std::int64_t Arguments::integer(std::int64_t right) {
  if (!go_wrong()) return right;
  const auto wrong =
      std::to_array<std::int64_t>({right + 1, right - 1, 0, 1, -1, kPastLimit, -kPastLimit,
                                   std::int64_t{1} << 62, Limits::max(), Limits::min()});
  return wrong[below(wrong.size())];
}

std::int32_t Arguments::enumeration(std::int32_t count) {
  return static_cast<std::int32_t>(go_wrong() ? (below(9) - 2) * (flip() ? 256 : 1) : below(count));
}

float Arguments::real(float right) {
  using Floats = std::numeric_limits<float>;
  constexpr std::array kWrong = {0.0F,
                                 -1.0F,
                                 Floats::max(),
                                 Floats::denorm_min(),
                                 Floats::infinity(),
                                 -Floats::infinity(),
                                 Floats::quiet_NaN()};
  return go_wrong() ? kWrong[below(kWrong.size())] : right;
}

// Row-major or column-major, with gaps, and with some axes reversed.
Sizes Arguments::strides_for(const Sizes& shape) {
  Sizes strides(shape.size());
  const std::int64_t style = below(8);
  std::int64_t stride = style == 1 ? 2 : 1;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const std::size_t axis = style == 2 ? i : shape.size() - 1 - i;
    strides[axis] = style == 3 && flip() ? -stride : stride;
    if (style >= 4 && style < 6) strides[axis] = integer(stride);
    if (shape[axis] > 0 && !is_huge(shape[axis])) stride *= shape[axis] + (style == 4 ? 1 : 0);
  }
  return strides;
}

void* Arguments::allocate(const Sizes& shape, const Sizes& strides, std::int32_t dtype,
                          bool writable) {
  std::int64_t first = 0;
  std::int64_t count = 1;
  bool addressable = true;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    addressable &= shape[axis] > 0 && !is_huge(shape[axis]) && !is_huge(strides[axis]);
    if (!addressable) break;
    count += std::abs(strides[axis]) * (shape[axis] - 1);
    first += std::max<std::int64_t>(-strides[axis], 0) * (shape[axis] - 1);
  }
  if (!addressable) first = count = 0;

  const std::int64_t size = size_of(dtype);
  if (go_wrong()) {  // share an earlier tensor's memory
    for (Block& block : blocks_) {
      if (std::ssize(block.bytes) < std::max<std::int64_t>(count, 1) * size || flip()) continue;
      block.writable |= writable;
      return block.bytes.data() + first * size;
    }
  }
  const std::int64_t misalignment = go_wrong() ? 1 : 0;
  Block& block =
      blocks_.emplace_back(Block{.bytes{}, .before{}, .dtype = dtype, .writable = writable});
  block.bytes.resize(std::max<std::int64_t>(count * size, 1) + misalignment);
  const bool known_type = dtype >= ATTNKIT_F32 && dtype <= ATTNKIT_BOOL;
  for (std::int64_t i = 0; known_type && i < count; ++i) {
    const auto value = static_cast<float>((i * 7 + std::ssize(blocks_)) % 9 - 4) / 4;
    attnkit_store_element(block.bytes.data() + misalignment + i * size, dtype, value);
  }
  block.before = block.bytes;
  return block.bytes.data() + misalignment + first * size;
}

attnkit_mutable_view Arguments::tensor(Sizes shape, std::int32_t dtype, bool writable) {
  if (go_wrong()) shape.resize(below(ATTNKIT_MAX_RANK + 1), 1);
  for (std::int64_t& size : shape) size = integer(size);
  attnkit_mutable_view view{};
  view.dtype = dtype == kAnyFloat || go_wrong() ? enumeration(ATTNKIT_BOOL) : dtype;
  view.rank = static_cast<std::int32_t>(go_wrong() ? (flip() ? -1 : 9) : std::ssize(shape));
  std::ranges::copy(shape, view.shape);
  Sizes strides(shape.size(), 1);
  if (flip()) {
    strides = strides_for(shape);
    view.strides = keep(strides)->data();
  } else if (std::ranges::none_of(shape, is_huge)) {
    for (std::size_t i = shape.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * shape[i - 1];
  }
  view.data = pointer(allocate(shape, strides, view.dtype, writable));
  return view;
}

const attnkit_view* Arguments::input(const Sizes& shape, std::int32_t dtype) {
  const attnkit_mutable_view made = tensor(shape, dtype, false);
  attnkit_view view{made.data, made.dtype, made.rank, {}, made.strides};
  std::ranges::copy(made.shape, view.shape);
  return pointer(keep(view));
}

const attnkit_mutable_view* Arguments::output(const Sizes& shape, std::int32_t dtype) {
  return pointer(keep(tensor(shape, dtype, true)));
}

template <class List, class T>
List Arguments::list_of(std::vector<T> values) {
  if (go_wrong()) values.resize(below(6));
  return {pointer(keep(values)->data()), values.size()};
}

attnkit_int64_list Arguments::list(const Sizes& values) {
  Sizes changed;
  for (const std::int64_t value : values) changed.push_back(integer(value));
  return list_of<attnkit_int64_list>(changed);
}

attnkit_int32_list Arguments::pages(const Sizes& values) {
  std::vector<std::int32_t> changed;
  for (const std::int64_t value : values) {
    changed.push_back(std::clamp<std::int64_t>(integer(value), INT32_MIN, INT32_MAX));
  }
  return list_of<attnkit_int32_list>(changed);
}

attnkit_float_list Arguments::floats(std::int64_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = real(static_cast<float>(below(4)) / 4);
  return list_of<attnkit_float_list>(values);
}

bool Arguments::succeeded(attnkit_status status) {
  expect(status != ATTNKIT_UNEXPECTED, attnkit_last_error());
  expect(status == ATTNKIT_OK || *attnkit_last_error() != '\0', "a failure has a message");
  results_.push_back(static_cast<float>(status));
  for (Block& block : blocks_) {
    if (status != ATTNKIT_OK || !block.writable) {
      expect(block.bytes == block.before, "only a successful call writes, and only to outputs");
      continue;
    }
    block.before = block.bytes;
    block.writable = false;
    const std::size_t size = size_of(block.dtype);
    for (std::size_t at = 0; !gone_wrong_ && at + size <= block.bytes.size(); at += size) {
      attnkit_load_element(&block.bytes[at], block.dtype, &results_.emplace_back());
    }
  }
  return status == ATTNKIT_OK;
}
