#include "torch_threads.h"

#include <atomic>
#include <bit>
#include <cstring>

#include "attnkit/error.h"

namespace attnkit::python {
namespace {

using RangeFunction = void (*)(std::int64_t begin, std::int64_t end, void* argument);
using TorchParallelFor = std::int32_t (*)(std::int64_t begin, std::int64_t end, std::int64_t grain,
                                          RangeFunction function, void* argument);

// Calls body(begin, end) on ranges that cover [0, count), each of at least `grain`.
template <class Body>
void for_ranges(std::uintptr_t torch_parallel_for, std::int64_t count, std::int64_t grain,
                Body body) {
  const RangeFunction function = [](std::int64_t begin, std::int64_t end, void* argument) {
    (*static_cast<Body*>(argument))(begin, end);
  };
  if (std::bit_cast<TorchParallelFor>(torch_parallel_for)(0, count, grain, function, &body) != 0) {
    throw Error(ErrorCode::out_of_resources, "PyTorch could not run its threads");
  }
}

}  // namespace

ParallelFor torch_threads(std::uintptr_t torch_parallel_for) {
  return [=](std::size_t count, void (*task)(void*, std::size_t), void* argument) {
    for_ranges(torch_parallel_for, static_cast<std::int64_t>(count), 1,
               [=](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t i = begin; i < end; ++i) task(argument, i);
               });
  };
}

bool same_bytes(std::uintptr_t torch_parallel_for, const void* first, const void* second,
                std::int64_t size) {
  constexpr std::int64_t kGrain = std::int64_t{1} << 17;
  std::atomic<bool> same = true;
  for_ranges(torch_parallel_for, size, kGrain, [&](std::int64_t begin, std::int64_t end) {
    if (std::memcmp(static_cast<const char*>(first) + begin,
                    static_cast<const char*>(second) + begin, end - begin) != 0) {
      same = false;
    }
  });
  return same;
}

}  // namespace attnkit::python
