// Life inside someone else's process. The suite "native" is left out under emulators and
// ThreadSanitizer, which cannot start threads after a fork.
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <ctime>
#include <future>
#include <thread>
#include <utility>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "support/process.h"
#include "support/workloads.h"

namespace attnkit::test {
namespace {

const Subject& best() { return kernel_subjects().front(); }

void on_threads(std::size_t count, const std::function<void(std::size_t)>& body) {
  std::vector<std::future<void>> threads;
  threads.reserve(count);
  for (std::size_t i = 0; i < count; ++i)
    threads.push_back(std::async(std::launch::async, body, i));
  for (auto& thread : threads) thread.get();
}

// Every workload, bound to one Context, with the bits that one thread gives.
class Service {
 public:
  explicit Service(const Context& context, const Subject& subject = best()) {
    for (const Workload& workload : workloads()) {
      calls_.emplace_back(workload.bind(context), workload.run(subject.context(1)));
    }
  }

  // Makes every call, starting from a different one for each `first`.
  std::string fault(std::size_t first = 0) const {
    std::string faults;
    for (std::size_t i = 0; i < calls_.size(); ++i) {
      const auto& [call, expected] = calls_[(first + i) % calls_.size()];
      const Tensor out(expected.shape);
      call(out);
      faults += bit_difference(out, expected);
    }
    return faults;
  }

 private:
  std::vector<std::pair<Workload::Bound, Tensor>> calls_;
};

void check_concurrently(std::size_t callers, const std::function<std::string(std::size_t)>& fault) {
  std::vector<std::string> faults(callers);
  on_threads(callers, [&](std::size_t i) { faults[i] = fault(i); });
  for (const std::string& found : faults) CHECK_PASSED(found);
}

TEST_CASE("server: many threads share one Context, its layers and its cache") {
  const Service service(best().context(3));
  check_concurrently(6, [&](std::size_t caller) { return service.fault(caller / 2); });
}

TEST_CASE("server: many Contexts, on different targets, work side by side") {
  const std::vector<Subject>& subjects = kernel_subjects();
  check_concurrently(subjects.size() + 1, [&](std::size_t caller) {
    const Subject& subject = subjects[caller % subjects.size()];
    return Service(subject.context(), subject).fault();
  });
}

TEST_CASE("server: many more threads than cores") {
  CHECK_PASSED(Service(best().context(100)).fault());
}

TEST_CASE("server: threads append to and attend on one KVCache") {
  KVCache cache(best().context(), {.pages = 64, .page_size = 4, .kv_heads = 1, .dim = 8});
  check_concurrently(4, [&](std::size_t caller) {
    const auto value = static_cast<float>(caller);
    const Tensor token = Tensor({1, 1, 8}).fill(value);
    const Tensor out(token.shape);
    const Indices starts = {0, 1};
    std::array id = {cache.add_sequence()};
    std::string faults;
    for (int step = 0; step < 50; ++step) {
      cache.append(id, starts, token, token);
      cache.free(std::exchange(id[0], cache.fork(id[0])));
      cache.attend(id, starts, token, out);
      faults += difference(out, Values(8, value), {});
    }
    return faults;
  });
}

TEST_CASE("server: the caller's own threads do the work, and may call from their tasks") {
  constexpr std::size_t kThreads = 3;
  std::optional<Service> service;
  std::atomic<int> loops = 0;
  std::atomic<bool> too_many_tasks = false;
  std::atomic<bool> steal = false;
  std::string stolen_fault = "no loop ran";
  ContextOptions options = best().options;
  options.threads = kThreads;
  options.parallel_for = [&](std::size_t count, void (*task)(void*, std::size_t), void* argument) {
    ++loops;
    if (count > kThreads) too_many_tasks = true;
    on_threads(count - 1, [&](std::size_t i) { task(argument, i + 1); });
    // A work-stealing pool runs other requests on a thread that waits.
    if (steal.exchange(false)) stolen_fault = service->fault();
    task(argument, 0);
  };
  service.emplace(Context(options));
  loops = 0;
  steal = true;
  check_concurrently(kThreads, [&](std::size_t caller) { return service->fault(caller); });
  CHECK_PASSED(stolen_fault);
  CHECK(loops > std::ssize(workloads()));
  CHECK_FALSE(too_many_tasks);
}

TEST_CASE("server: parent and child both work after a fork" * doctest::test_suite("native")) {
  std::optional<Service> service(best().context(3));
  CHECK_PASSED(service->fault());
  CHECK_PASSED(fault_in_child([&] {
    std::string faults = service->fault() + fault_in_child([&] { return service->fault(); });
    service.reset();
    return faults;
  }));
  CHECK_PASSED(fault_in_child([&] {
    service.reset();  // must not wait for threads that the child does not have
    return Service(best().context(3)).fault();
  }));
  CHECK_PASSED(service->fault());
}

TEST_CASE("server: a fork while another thread is inside a call" * doctest::test_suite("native")) {
  const Workload& workload = workloads().front();
  const Workload::Bound call = workload.bind(best().context(3));
  const Tensor expected = workload.run(best().context(1));
  const std::jthread busy([&](const std::stop_token& stop) {
    const Tensor out(expected.shape);
    while (!stop.stop_requested()) call(out);
  });
  for (int round = 0; round < 50; ++round) {
    REQUIRE(fault_in_child([&] {
              const Tensor out(expected.shape);
              call(out);
              return bit_difference(out, expected);
            }).empty());
  }
}

// While one exists, new threads ask for a stack that no process can have.
class ThreadShortage {
 public:
  ThreadShortage() {
    pthread_getattr_default_np(&usual_);
    pthread_attr_t huge;
    pthread_attr_init(&huge);
    pthread_attr_setstacksize(&huge, std::size_t{1} << 60);
    pthread_setattr_default_np(&huge);
    pthread_attr_destroy(&huge);
  }
  ThreadShortage(const ThreadShortage&) = delete;
  ThreadShortage& operator=(const ThreadShortage&) = delete;
  ~ThreadShortage() {
    pthread_setattr_default_np(&usual_);
    pthread_attr_destroy(&usual_);
  }

 private:
  pthread_attr_t usual_{};
};

TEST_CASE("server: a thread that cannot start is an error, and the Context recovers" *
          doctest::test_suite("native")) {
  const Workload& workload = workloads().front();
  const Workload::Bound call = workload.bind(best().context(3));
  const Tensor out(workload.out_shape);
  {
    const ThreadShortage shortage;
    CHECK_ERROR(call(out), out_of_resources, "thread");
  }
  CHECK_SAME_BITS(out, Tensor(out.shape));
  call(out);
  CHECK_SAME_BITS(out, workload.run(best().context(1)));
}

TEST_CASE("server: an idle Context uses no CPU" * doctest::test_suite("native")) {
  const Context context = best().context(4);
  workloads().front().run(context);
  // Workers may spin for a moment after a call, so this waits for a quiet spell.
  bool quiet = false;
  for (int spell = 0; spell < 50 && !quiet; ++spell) {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    quiet = std::clock() - before < CLOCKS_PER_SEC / 1000;
  }
  CHECK(quiet);
}

#ifdef __x86_64__
constexpr std::uint64_t kFlushToZero = 0x8040;
std::uint64_t float_mode() { return _mm_getcsr() & ~_MM_EXCEPT_MASK; }
void set_float_mode(std::uint64_t mode) { _mm_setcsr(mode); }
#else
constexpr std::uint64_t kFlushToZero = 1 << 24;
std::uint64_t float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

TEST_CASE("float mode: the caller's is kept, and bits still ignore the threads") {
  for_each_workload([](const Subject& subject, const Workload& workload) {
    const std::uint64_t usual = float_mode();
    const Workload::Bound on_one = workload.bind(subject.context(1));
    const Workload::Bound on_three = workload.bind(subject.context(3));
    const Tensor one(workload.out_shape);
    const Tensor three(workload.out_shape);
    on_three(three);  // its workers start in the usual mode
    CHECK(float_mode() == usual);

    std::fesetround(FE_TOWARDZERO);
    const std::uint64_t unusual = float_mode() | kFlushToZero;
    set_float_mode(unusual);
    on_one(one);
    on_three(three);
    const std::uint64_t after = float_mode();
    std::fesetround(FE_TONEAREST);
    set_float_mode(usual);
    CHECK(after == unusual);
    CHECK_SAME_BITS(three, one);
  });
}

}  // namespace
}  // namespace attnkit::test
