#include "bench/machine_limits.h"

#include <hwy/nanobenchmark.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <latch>
#include <mutex>
#include <new>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/machine_limits.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace attnkit::bench::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;

// Enough independent sums to hide the latency on every FMA pipe, and few enough for the registers.
constexpr std::size_t kChains = HWY_ARCH_X86 ? 12 : 24;

template <class... Vectors>
HWY_INLINE float run_chains(std::size_t steps, Vector factor, Vectors... sums) {
  for (std::size_t step = 0; step < steps; ++step) ((sums = hn::MulAdd(sums, factor, sums)), ...);
  return (hn::ReduceSum(Tag(), sums) + ...);
}

template <std::size_t... kChain>
HWY_INLINE float start_chains(std::size_t steps, std::index_sequence<kChain...>) {
  // The compiler must neither know the values nor see that two chains are the same.
  const auto one = static_cast<float>(hwy::Unpredictable1());
  return run_chains(steps, hn::Set(Tag(), one * 1e-9F), hn::Set(Tag(), one + kChain)...);
}

// Returns the operations done.
double multiply_add(std::size_t steps) {
  hwy::PreventElision(start_chains(steps, std::make_index_sequence<kChains>()));
  return 2.0 * static_cast<double>(steps * kChains * hn::Lanes(Tag()));
}

// Reads `streams` stretches of `data` side by side. Returns the bytes read.
double read_streams(const float* data, std::size_t count, std::size_t streams) {
  const std::size_t lanes = hn::Lanes(Tag());
  // An odd number of steps keeps the streams in different cache sets.
  const std::size_t length = ((count / streams / (2 * lanes) - 1) | 1) * 2 * lanes;
  Vector even = hn::Zero(Tag());
  Vector odd = even;
  for (std::size_t index = 0; index < length; index += 2 * lanes) {
    for (std::size_t stream = 0; stream < streams; ++stream) {
      even = hn::Or(even, hn::LoadU(Tag(), data + stream * length + index));
      odd = hn::Or(odd, hn::LoadU(Tag(), data + stream * length + index + lanes));
    }
  }
  hwy::PreventElision(hn::ReduceSum(Tag(), hn::Or(even, odd)));
  return static_cast<double>(streams * length * sizeof(float));
}

}  // namespace
}  // namespace attnkit::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace attnkit::bench {
namespace {

HWY_EXPORT(multiply_add);
HWY_EXPORT(read_streams);

// Linux may start two threads on one CPU, and leave them there for longer than a trial lasts.
class FreeCpus {
 public:
  FreeCpus() { sched_getaffinity(0, sizeof free_, &free_); }

  // Keeps the calling thread to a CPU of its own, if one is left.
  void claim_one() {
    const std::scoped_lock turn(mutex_);
    if (sched_setaffinity(0, sizeof free_, &free_) != 0) return;
    const int cpu = sched_getcpu();
    cpu_set_t own{};
    CPU_SET(cpu, &own);
    CPU_CLR(cpu, &free_);
    sched_setaffinity(0, sizeof own, &own);
  }

 private:
  std::mutex mutex_;
  cpu_set_t free_{};
};

// Runs work(thread), which returns how much it did, on all threads at once. Gives the joint rate.
template <class Work>
double joint_rate(int threads, const Work& work) {
  using Clock = std::chrono::steady_clock;
  std::vector<Clock::time_point> starts(threads);
  std::vector<Clock::time_point> ends(threads);
  std::vector<double> amounts(threads);
  std::latch ready(threads);
  FreeCpus cpus;
  std::vector<std::jthread> workers;
  workers.reserve(threads);
  for (int thread = 0; thread < threads; ++thread) {
    workers.emplace_back([&, thread] {
      cpus.claim_one();
      ready.count_down();
      while (!ready.try_wait()) std::this_thread::yield();
      starts[thread] = Clock::now();
      amounts[thread] = work(thread);
      ends[thread] = Clock::now();
    });
  }
  workers.clear();
  const std::chrono::duration<double> time = std::ranges::max(ends) - std::ranges::min(starts);
  return std::reduce(amounts.begin(), amounts.end()) / time.count();
}

constexpr std::size_t kBufferFloats = std::size_t{1} << 28;

// On huge pages where Linux grants them, and written, so that no page is the shared page of zeros.
const float* large_buffer(int threads) {
  static const float* const buffer = [threads] {
    constexpr std::size_t kBytes = kBufferFloats * sizeof(float);
    auto* data = static_cast<float*>(operator new(kBytes, std::align_val_t{1 << 21}));
    madvise(data, kBytes, MADV_HUGEPAGE);
    const std::size_t share = kBufferFloats / threads;
    joint_rate(threads, [&](int thread) {
      std::iota(data + thread * share, data + (thread + 1) * share, 0);
      return 0.0;
    });
    return data;
  }();
  return buffer;
}

}  // namespace

double measure_fma_peak(int threads) {
  return joint_rate(threads, [](int) { return HWY_DYNAMIC_DISPATCH(multiply_add)(5'000'000); });
}

double measure_read_bandwidth(int threads) {
  const float* buffer = large_buffer(threads);
  const std::size_t share = hwy::RoundDownTo(kBufferFloats / threads, 1024);
  // How many streams keep the most loads in flight depends on the CPU's prefetchers.
  double best = 0;
  for (const std::size_t streams : {1, 2, 4, 8}) {
    const auto read = [&](int thread) {
      return HWY_DYNAMIC_DISPATCH(read_streams)(buffer + thread * share, share, streams);
    };
    best = std::max(best, joint_rate(threads, read));
  }
  return best;
}

}  // namespace attnkit::bench
#endif
