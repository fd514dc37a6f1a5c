#include "core/thread_pool.h"

#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "core/errors.h"
#include "core/index.h"

namespace attnkit {
namespace {

// Long enough to bridge the gap between one call and the next in a model.
constexpr auto kSpinTime = std::chrono::microseconds(200);

std::atomic<unsigned> forks_so_far{0};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

// Waits for a condition on sequentially consistent atomics: spins briefly, then sleeps.
class Signal {
 public:
  template <class Condition>
  void wait(const Condition& ready) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    do {
      for (int spin = 0; spin < 256; ++spin) {
        if (ready()) return;
        relax();
      }
      std::this_thread::yield();  // the thread that we wait for may need this core
    } while (std::chrono::steady_clock::now() < deadline);
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, ready);
    --sleepers_;
  }

  void notify() {
    if (sleepers_ == 0) return;
    {
      const std::scoped_lock wait_until_asleep(mutex_);
    }
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int> sleepers_{0};
};

}  // namespace

class ThreadPool::Crew {
 public:
  explicit Crew(const Crew* inherited) : inherited_(inherited) {}
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  ~Crew() {
    stopping_ = true;
    offered_.notify();
    for (std::thread& thread : threads_) thread.join();
  }

  // After a fork the threads are gone and the locks may be held, so the child leaves it all alone.
  bool in_this_process() const { return forks_ == forks_so_far; }

  void run(int count, void (*work)(void*, std::size_t), void* argument) {
    if (busy_.exchange(true)) {
      for (int index = 0; index < count; ++index) work(argument, index);
      return;
    }
    const std::unique_ptr<Crew, void (*)(Crew*)> release(this,
                                                         [](Crew* crew) { crew->busy_ = false; });
    hire(count - 1);
    work_ = work;
    argument_ = argument;
    finished_.store(0, std::memory_order_relaxed);  // the next line publishes it
    offers_ = count - 1;
    offered_.notify();
    work(argument, 0);
    int helpers = count - 1;
    for (int index = take_offer(); index > 0; index = take_offer(), --helpers)
      work(argument, index);
    done_.wait([&] { return finished_ == helpers; });
  }

 private:
  void hire(int count) {
    try {
      while (std::ssize(threads_) < count) threads_.emplace_back([this] { serve(); });
    } catch (const std::system_error& error) {
      fail(ErrorCode::out_of_resources, "could not start thread ", threads_.size() + 2, " of ",
           count + 1, ": ", error.what());
    }
  }

  // The index of a call that is yet to be made, or 0.
  int take_offer() {
    int index = offers_;
    while (index > 0 && !offers_.compare_exchange_weak(index, index - 1)) relax();
    return index;
  }

  void serve() {
    while (!stopping_) {
      offered_.wait([&] { return offers_ > 0 || stopping_; });
      if (const int index = take_offer(); index > 0) {
        work_(argument_, index);
        ++finished_;
        done_.notify();
      }
    }
  }

  [[maybe_unused]] const Crew* inherited_;  // keeps the parent's crew reachable for leak checkers
  const unsigned forks_ = forks_so_far;
  std::vector<std::thread> threads_;
  std::atomic<bool> busy_{false};
  // What waiting threads poll has a cache line to itself.
  alignas(kCacheLine) void (*work_)(void*, std::size_t) = nullptr;
  void* argument_ = nullptr;
  std::atomic<bool> stopping_{false};
  std::atomic<int> offers_{0};
  std::atomic<int> finished_{0};
  alignas(kCacheLine) Signal offered_;
  Signal done_;
};

ThreadPool::ThreadPool() {
  static const int status = pthread_atfork(nullptr, nullptr, [] { ++forks_so_far; });
  if (status != 0) throw std::bad_alloc();
}

ThreadPool::~ThreadPool() {
  const Crew* crew = crew_;
  if (crew != nullptr && crew->in_this_process()) delete crew;
}

ThreadPool::Crew& ThreadPool::crew_of_this_process() {
  Crew* crew = crew_;
  if (crew != nullptr && crew->in_this_process()) return *crew;
  auto fresh = std::make_unique<Crew>(crew);
  return crew_.compare_exchange_strong(crew, fresh.get()) ? *fresh.release() : *crew;
}

void ThreadPool::run(int count, void (*work)(void*, std::size_t), void* argument) {
  crew_of_this_process().run(count, work, argument);
}

}  // namespace attnkit
