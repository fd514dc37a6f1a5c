#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

namespace attnkit {

// Threads that help the caller. They start when first needed, again after a fork, and sleep when
// idle.
class ThreadPool {
 public:
  ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  // Calls work(argument, i) once for each i below `count`: 0 here, and then any that the pool has
  // not taken. While the pool helps another caller, this one works alone.
  void run(int count, void (*work)(void*, std::size_t), void* argument);

 private:
  class Crew;
  Crew& crew_of_this_process();

  std::atomic<Crew*> crew_{nullptr};
};

}  // namespace attnkit
