// Times every case on every backend and target, as operation/shape/types[-variant]/backend/target.
// ATTNKIT_THREADS sets the threads.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include "attnkit/attnkit.h"
#include "bench/cases.h"
#include "bench/machine_limits.h"
#ifdef ATTNKIT_HAS_ONEDNN
#include "attnkit/onednn.h"
#endif

namespace attnkit::bench {
namespace {

// Past this, the reference backend needs seconds for a call.
constexpr Index kReferenceWork = 200'000'000;

// Google Benchmark enters a benchmark several times in a row, so the latest one keeps its data.
const Call& prepared_call(const std::string& name, const Case& work, const ContextOptions& where) {
  static std::string latest;
  static Call call;
  if (name != latest) {
    latest.clear();
    call = nullptr;
    call = work.prepare(Context(where));
    call();
    latest = name;
  }
  return call;
}

benchmark::Counter billions_a_second(Index amount) {
  return {static_cast<double>(amount) / 1e9, benchmark::Counter::kIsIterationInvariantRate};
}

void register_case(const Case& work, const ContextOptions& where) {
  std::string name = work.name + "/" + std::string(where.backend.name);
  if (!where.target.empty()) name += "/" + where.target;
  const auto body = [=](benchmark::State& state) {
    try {
      const Call& call = prepared_call(name, work, where);
      while (state.KeepRunning()) call();
    } catch (const Error& error) {
      if (error.code() == ErrorCode::unsupported) return state.SkipWithMessage(error.what());
      return state.SkipWithError(error.what());
    }
    if (work.flops > 0) state.counters["GFLOP"] = billions_a_second(work.flops);
    state.counters["GB"] = billions_a_second(work.bytes);
  };
  benchmark::RegisterBenchmark(name, body)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

void register_limit(const std::string& name, const std::string& unit, double (*measure)(int),
                    int threads) {
  const auto body = [=](benchmark::State& state) {
    double best = 0;
    while (state.KeepRunning()) best = std::max(best, measure(threads));
    state.counters[unit] = best / 1e9;
  };
  benchmark::RegisterBenchmark(name, body)->Iterations(20)->Unit(benchmark::kMicrosecond);
}

void register_all() {
  const Context defaults;
  benchmark::AddCustomContext("cpu", cpu_name());
  benchmark::AddCustomContext("attnkit_threads", std::to_string(defaults.threads()));
  register_limit("machine/fma_peak", "GFLOP/s", measure_fma_peak, defaults.threads());
  register_limit("machine/read_bandwidth", "GB/s", measure_read_bandwidth, defaults.threads());

  std::vector<Case> cases;
  add_attention_cases(cases);
  add_matrix_cases(cases);
  const std::vector<std::string> usable = targets();
  for (const Case& work : cases) {
    for (const std::string& target : usable) register_case(work, {.target = target});
#ifdef ATTNKIT_HAS_ONEDNN
    register_case(work, {.backend = onednn_backend()});
#endif
    if (work.flops + work.bytes <= kReferenceWork) {
      register_case(work, {.backend = reference_backend()});
    }
  }

  std::vector<Case> sweeps;
  add_sweep_cases(sweeps);
  for (const Case& work : sweeps) register_case(work, {.target = std::string(defaults.target())});
}

}  // namespace
}  // namespace attnkit::bench

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  attnkit::bench::register_all();
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 2;
} catch (const std::exception& error) {
  std::cerr << "attnkit_bench: " << error.what() << '\n';
  return 2;
}
