// Where and how a call runs: backend, CPU target and threads.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace attnkit {

class Backend;
struct BackendSetup;

std::string_view version();
std::string cpu_name();

struct TargetInfo {
  std::string name;
  std::string description;
  bool usable = false;
  std::string reason;  // why not, if it is not usable
};

// Every target of this architecture, best first.
std::vector<TargetInfo> all_targets();
// The names of those that this CPU can run, best first.
std::vector<std::string> targets();

// One implementation of every operation. attnkit/onednn.h declares a third.
struct BackendKind {
  std::string_view name;
  std::unique_ptr<Backend> (*create)(const BackendSetup&);
};
BackendKind highway_backend();
BackendKind reference_backend();  // plain f64 loops

// The caller's own threads. It must call task(argument, i) once for each i in [0, count), in any
// order and on any threads, and return when all have returned. `count` never exceeds the Context's
// threads, and tasks never wait for one another.
using ParallelFor =
    std::function<void(std::size_t count, void (*task)(void*, std::size_t), void* argument)>;

inline constexpr int kMaxThreads = 4096;

struct ContextOptions {
  BackendKind backend = highway_backend();
  std::string target{};        // empty: ATTNKIT_TARGET, or else the best usable one
  int threads = 0;             // 0: ATTNKIT_THREADS, or else the CPUs that this process may use
  ParallelFor parallel_for{};  // empty: a pool that the Context owns
};

// Copies share one pool and one set of scratch buffers. Any number of threads may call at once.
class Context {
 public:
  explicit Context(const ContextOptions& options = {});

  std::string_view backend() const;
  std::string_view target() const;
  int threads() const;

 private:
  friend Backend& backend_of(const Context& context);
  friend BackendSetup setup_of(const Context& context);
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace attnkit
