#include "support/allocations.h"

#include <malloc.h>

#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <new>

namespace attnkit::test {
namespace {

// Any stronger order would synchronise the threads, and so hide races from ThreadSanitizer.
constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr Index kNever = std::numeric_limits<Index>::max();
// The library's buffers, which are its only aligned blocks, start as NaNs of every type. A result
// then shows if it takes in what was never written, even times zero.
constexpr int kNaNByte = 0xFF;
constexpr std::size_t kMostSpoiltBytes = 8 << 20;

std::atomic<Index> allocations = 0;
std::atomic<Index> first_to_fail = kNever;
std::atomic<Index> live_bytes = 0;
std::atomic<Index> peak_bytes = 0;

void* try_allocate(std::size_t size, std::align_val_t alignment = {}) noexcept {
  if (allocations.fetch_add(1, kRelaxed) >= first_to_fail.load(kRelaxed)) return nullptr;
  void* block = nullptr;
  const auto boundary = std::max(static_cast<std::size_t>(alignment), alignof(std::max_align_t));
  if (posix_memalign(&block, boundary, size) != 0) return nullptr;
  if (boundary >= kCacheLine) std::memset(block, kNaNByte, std::min(size, kMostSpoiltBytes));
  const auto bytes = static_cast<Index>(malloc_usable_size(block));
  const Index live = live_bytes.fetch_add(bytes, kRelaxed) + bytes;
  Index peak = peak_bytes.load(kRelaxed);
  while (live > peak && !peak_bytes.compare_exchange_weak(peak, live, kRelaxed)) {
  }
  return block;
}

void* allocate(std::size_t size, std::align_val_t alignment = {}) {
  void* block = try_allocate(size, alignment);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void release(void* block) noexcept {
  live_bytes.fetch_sub(static_cast<Index>(malloc_usable_size(block)), kRelaxed);
  std::free(block);
}

}  // namespace

HeapUse heap_use(const std::function<void()>& body) {
  const Index allocations_before = allocations;
  const Index bytes_before = live_bytes;
  peak_bytes = bytes_before;
  body();
  return {allocations - allocations_before, peak_bytes - bytes_before, live_bytes - bytes_before};
}

MemoryShortage::MemoryShortage(Index successes) { first_to_fail = allocations + successes; }
MemoryShortage::~MemoryShortage() { first_to_fail = kNever; }

}  // namespace attnkit::test

// Every form is replaced, since a sanitizer's own would not forward to the basic ones.
using attnkit::test::allocate;
using attnkit::test::release;
using attnkit::test::try_allocate;
using std::align_val_t;
using std::nothrow_t;
using std::size_t;

void* operator new(size_t size) { return allocate(size); }
void* operator new[](size_t size) { return allocate(size); }
void* operator new(size_t size, align_val_t to) { return allocate(size, to); }
void* operator new[](size_t size, align_val_t to) { return allocate(size, to); }
void* operator new(size_t size, const nothrow_t&) noexcept { return try_allocate(size); }
void* operator new[](size_t size, const nothrow_t&) noexcept { return try_allocate(size); }
void* operator new(size_t size, align_val_t to, const nothrow_t&) noexcept {
  return try_allocate(size, to);
}
void* operator new[](size_t size, align_val_t to, const nothrow_t&) noexcept {
  return try_allocate(size, to);
}
void operator delete(void* block) noexcept { release(block); }
void operator delete[](void* block) noexcept { release(block); }
void operator delete(void* block, size_t) noexcept { release(block); }
void operator delete[](void* block, size_t) noexcept { release(block); }
void operator delete(void* block, align_val_t) noexcept { release(block); }
void operator delete[](void* block, align_val_t) noexcept { release(block); }
void operator delete(void* block, size_t, align_val_t) noexcept { release(block); }
void operator delete[](void* block, size_t, align_val_t) noexcept { release(block); }
