#include "attnkit/context.h"

#include <charconv>
#include <cstdlib>

#include "core/backend.h"
#include "core/errors.h"
#include "core/executor.h"
#include "dispatch/cpu.h"
#include "dispatch/cpu_count.h"
#include "dispatch/targets.h"

namespace attnkit {
namespace {

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

ChosenTarget target_for(const ContextOptions& options) {
  if (!options.target.empty()) return choose_target(options.target, "target");
  return choose_target(environment("ATTNKIT_TARGET"), "ATTNKIT_TARGET");
}

int threads_for(const ContextOptions& options) {
  require(0 <= options.threads && options.threads <= kMaxThreads, "threads is ", options.threads,
          " but must be from 1 to ", kMaxThreads);
  if (options.threads > 0) return options.threads;
  const std::string_view text = environment("ATTNKIT_THREADS");
  if (text.empty()) return usable_cpus();
  int threads = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), threads);
  require(error == std::errc() && *rest == '\0' && 0 < threads && threads <= kMaxThreads,
          "ATTNKIT_THREADS is \"", text, "\" but must be a number from 1 to ", kMaxThreads);
  return threads;
}

}  // namespace

struct Context::State {
  explicit State(const ContextOptions& options)
      : backend_name(options.backend.name),
        target(target_for(options)),
        executor(threads_for(options), options.parallel_for) {
    require(options.backend.create != nullptr, "backend is empty");
    backend = options.backend.create(setup());
  }

  BackendSetup setup() { return {target.kernels, executor, caches}; }

  std::string backend_name;
  ChosenTarget target;
  Executor executor;
  CacheSizes caches = cache_sizes();
  std::unique_ptr<Backend> backend;
};

Context::Context(const ContextOptions& options)
    : state_(reporting_allocation_failure([&] { return std::make_shared<State>(options); })) {}

std::string_view Context::backend() const { return state_->backend_name; }
std::string_view Context::target() const { return state_->target.name; }
int Context::threads() const { return state_->executor.threads(); }

Backend& backend_of(const Context& context) { return *context.state_->backend; }
BackendSetup setup_of(const Context& context) { return context.state_->setup(); }

std::string_view version() { return ATTNKIT_VERSION; }

}  // namespace attnkit
