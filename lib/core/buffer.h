#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/index.h"

namespace attnkit {

// Uninitialised memory, aligned to a cache line.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Index bytes);

  std::byte* data() const { return data_.get(); }
  Index size() const { return size_; }

 private:
  struct Free {
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Free> data_;
  Index size_ = 0;
};

// Cuts aligned arrays from a block of memory. With no block it only counts, so the code that lays
// scratch out also measures it.
class Arena {
 public:
  Arena() = default;
  explicit Arena(std::byte* block) : block_(block) {}

  template <class T>
  T* take(Index count) {
    std::byte* first = block_ != nullptr ? block_ + used_ : nullptr;
    used_ += round_up(count * static_cast<Index>(sizeof(T)), kCacheLine);
    return reinterpret_cast<T*>(first);
  }
  Index used() const { return used_; }

 private:
  std::byte* block_ = nullptr;
  Index used_ = 0;
};

// The bytes that Layout(arena, arguments...) takes.
template <class Layout, class... Arguments>
Index bytes_for(const Arguments&... arguments) {
  Arena counter;
  [[maybe_unused]] const Layout layout(counter, arguments...);
  return counter.used();
}

}  // namespace attnkit
