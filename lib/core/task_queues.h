#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>

#include "core/index.h"

namespace attnkit {

// Hands out the tasks 0 to count - 1. Each worker starts on a run of its own, so that it meets the
// same data in call after call, and then helps with the others' runs.
class TaskQueues {
 public:
  struct alignas(2 * kCacheLine) Run {  // CPUs fetch lines in pairs
    Run(Index first, Index last) : next(first), end(last) {}
    std::atomic<Index> next;
    Index end;
  };

  // `memory` has room for a Run for each worker, and one to align them.
  TaskQueues(std::byte* memory, Index count, int workers) : workers_(workers) {
    void* first = memory;
    std::size_t room = bytes_for(workers);
    runs_ = static_cast<Run*>(std::align(alignof(Run), sizeof(Run), first, room));
    const auto start = [&](Index i) { return count / workers * i + std::min(i, count % workers); };
    for (int i = 0; i < workers; ++i) std::construct_at(runs_ + i, start(i), start(i + 1));
  }
  static Index bytes_for(int workers) { return (workers + 1) * Index{sizeof(Run)}; }

  class Worker {
   public:
    Worker(const TaskQueues& queues, int index) : queues_(queues), index_(index) {}

    std::optional<Index> take() {
      for (; finished_runs_ < queues_.workers_; ++finished_runs_) {
        // Others' runs are mostly finished, and it is cheaper to look than to take.
        if (finished_runs_ > 0 && run().next >= run().end) continue;
        if (const Index task = run().next++; task < run().end) return task;
      }
      return std::nullopt;
    }

    // Takes a task before its time, unless holding it back might leave another worker idle.
    std::optional<Index> take_early() {
      const Index spare = queues_.workers_ > 1 ? 2 : 0;
      return run().next + spare < run().end ? take() : std::nullopt;
    }

   private:
    Run& run() const { return queues_.runs_[(index_ + finished_runs_) % queues_.workers_]; }

    const TaskQueues& queues_;
    int index_;
    int finished_runs_ = 0;
  };

 private:
  Run* runs_;
  int workers_;
};

}  // namespace attnkit
