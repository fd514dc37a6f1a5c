// Turns a fuzzer's bytes into arguments for the C API: mostly right, and now and then wrong.
//
// It never lies about memory. Each tensor and list gets a block of exactly the size that it claims,
// so a sanitizer sees any stray access, unless the claim is past the limits and must be refused.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "attnkit/c_api.h"

using Sizes = std::vector<std::int64_t>;

class Arguments {
 public:
  explicit Arguments(std::span<const std::uint8_t> bytes) : bytes_(bytes) {}

  std::int64_t below(std::int64_t limit);
  bool flip() { return below(2) == 1; }
  std::int64_t integer(std::int64_t right);
  std::int32_t enumeration(std::int32_t count);
  float real(float right);

  template <class T>
  T* pointer(T* right) {
    return go_wrong() ? nullptr : right;
  }

  const attnkit_view* input(const Sizes& shape, std::int32_t dtype = kAnyFloat);
  const attnkit_mutable_view* output(const Sizes& shape, std::int32_t dtype = kAnyFloat);
  attnkit_int64_list list(const Sizes& values);
  attnkit_int32_list pages(const Sizes& values);
  attnkit_float_list floats(std::int64_t count);

  template <class T>
  T* keep(const T& value) {
    const auto copy = std::make_shared<T>(value);
    kept_.push_back(copy);
    return copy.get();
  }

  // Checks that a failed call wrote nothing and explained itself, and that no call wrote an input.
  bool succeeded(attnkit_status status);

  // Every status so far and, while nothing has gone wrong, every output: backends must agree.
  const std::vector<float>& results() const { return results_; }

  static constexpr std::int32_t kAnyFloat = -1;

 private:
  struct Block {
    std::vector<std::uint8_t> bytes;
    std::vector<std::uint8_t> before;
    std::int32_t dtype = ATTNKIT_F32;
    bool writable = false;
  };

  bool go_wrong();
  Sizes strides_for(const Sizes& shape);
  void* allocate(const Sizes& shape, const Sizes& strides, std::int32_t dtype, bool writable);
  attnkit_mutable_view tensor(Sizes shape, std::int32_t dtype, bool writable);
  template <class List, class T>
  List list_of(std::vector<T> values);

  std::span<const std::uint8_t> bytes_;
  bool gone_wrong_ = false;
  std::vector<Block> blocks_;
  std::vector<std::shared_ptr<void>> kept_;
  std::vector<float> results_;
};
