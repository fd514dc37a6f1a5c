#include "core/buffer.h"

#include <sys/mman.h>

#include <new>

#include "core/errors.h"

namespace attnkit {
namespace {

constexpr auto kAlignment = static_cast<std::align_val_t>(kCacheLine);
constexpr std::size_t kHugePage = std::size_t{2} << 20;

// Huge pages spare the TLB and let the hardware prefetcher run on. It is only advice.
void advise_huge_pages(void* data, std::size_t bytes) {
  if (std::align(kHugePage, kHugePage, data, bytes) != nullptr) {
    madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
}

}  // namespace

Buffer::Buffer(Index bytes) : size_(bytes) {
  try {
    data_.reset(static_cast<std::byte*>(::operator new(bytes, kAlignment)));
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_resources, "out of memory: ", bytes, " bytes were needed");
  }
  advise_huge_pages(data(), bytes);
}

void Buffer::Free::operator()(std::byte* data) const { ::operator delete(data, kAlignment); }

}  // namespace attnkit
