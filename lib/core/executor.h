// A Context's threads and scratch memory.
#pragma once

#include <optional>
#include <type_traits>
#include <utility>

#include "attnkit/context.h"
#include "core/float_mode.h"
#include "core/scratch.h"
#include "core/task_queues.h"
#include "core/thread_pool.h"

namespace attnkit {

// How a call is cut up.
struct Schedule {
  Index tasks = 0;
  int workers = 1;
};

class Executor {
 public:
  Executor(int threads, ParallelFor parallel_for)
      : threads_(threads), parallel_for_(std::move(parallel_for)) {}

  int threads() const { return threads_; }
  Scratch borrow(Index bytes) { return {scratch_, bytes}; }

  // Calls body(task, arena) once for each task. The arena holds
  // `worker_bytes` that no other running task uses. The body must not throw.
  //
  // A body(task, following, arena) also learns, where that is settled, which task its worker runs
  // next, so that it can prefetch for it.
  template <class Body>
  void run(Schedule schedule, Index worker_bytes, Subnormals subnormals, const Body& body) {
    const int workers = static_cast<int>(std::clamp<Index>(schedule.tasks, 1, schedule.workers));
    // A page apart, so that one worker's prefetcher does not pull in its neighbour's lines.
    const Index stride = worker_bytes > 0 ? round_up(worker_bytes, kCacheLine) + 4096 : 0;
    const Scratch scratch = borrow(stride * workers + TaskQueues::bytes_for(workers));
    std::byte* const memory = scratch.data();
    // These capture copies: each reference that another core follows is one more cache miss.
    const auto run_task = [=](std::size_t worker, Index task, std::optional<Index> following) {
      const Arena arena(memory + static_cast<Index>(worker) * stride);
      if constexpr (std::is_invocable_v<Body, Index, Arena>) {
        body(task, arena);
      } else {
        body(task, following, arena);
      }
    };
    // With one task each, queues would only add traffic between the cores.
    if (schedule.tasks == workers && !parallel_for_) {
      return on_workers(workers, [=](std::size_t index) noexcept {
        const FloatMode mode(subnormals);
        run_task(index, static_cast<Index>(index), std::nullopt);
      });
    }
    const TaskQueues queues(memory + stride * workers, schedule.tasks, workers);
    on_workers(workers, [=](std::size_t index) noexcept {
      const FloatMode mode(subnormals);
      TaskQueues::Worker worker(queues, static_cast<int>(index));
      for (std::optional<Index> task = worker.take(); task;) {
        std::optional<Index> following;
        if constexpr (!std::is_invocable_v<Body, Index, Arena>) following = worker.take_early();
        run_task(index, *task, following);
        task = following ? following : worker.take();
      }
    });
  }

 private:
  template <class Work>
  void on_workers(int workers, Work work) {
    const auto call = [](void* self, std::size_t worker) { (*static_cast<Work*>(self))(worker); };
    if (workers == 1) {
      work(0);
    } else if (parallel_for_) {
      parallel_for_(workers, call, &work);
    } else {
      pool_.run(workers, call, &work);
    }
  }

  int threads_;
  ParallelFor parallel_for_;
  ScratchPool scratch_;
  ThreadPool pool_;
};

}  // namespace attnkit
