// Working memory that is kept between calls, so that a repeated call allocates nothing.
#pragma once

#include <array>
#include <atomic>

#include "core/buffer.h"

namespace attnkit {

// It takes no lock, so a fork at any moment leaves it usable in the child.
class ScratchPool {
 private:
  friend class Scratch;
  struct Slot {
    std::atomic<bool> busy{false};
    Buffer buffer;
  };
  std::array<Slot, 128> slots_;
};

// A loan of at least `bytes`.
class Scratch {
 public:
  Scratch(ScratchPool& pool, Index bytes);

  std::byte* data() const { return slot_->buffer.data(); }

 private:
  struct Release {
    void operator()(ScratchPool::Slot* slot) const { slot->busy.store(false); }
  };
  ScratchPool::Slot spare_;  // for when more calls run at once than the pool has slots
  std::unique_ptr<ScratchPool::Slot, Release> slot_;
};

}  // namespace attnkit
