#include "comparison.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <limits>
#include <thread>

#include "attnkit/context.h"
#include "attnkit/error.h"
#include "backends.h"
#include "formats/text.h"
#include "job.h"
#include "progress.h"

namespace attnkit::cli {
namespace {

// The rows take turns, so that a passing load on the machine does not fall on one alone.
constexpr int kRounds = 3;

// NaN and the infinities must be in the same places.
double relative_error(const View& actual, const View& expected) {
  double difference = 0;
  double norm = 0;
  for (std::int64_t i = 0, count = element_count(expected.shape); i < count; ++i) {
    const double got = element(actual, i);
    const double wanted = element(expected, i);
    if (std::isfinite(got) && std::isfinite(wanted)) {
      difference += (got - wanted) * (got - wanted);
      norm += wanted * wanted;
    } else if (got != wanted && !(std::isnan(got) && std::isnan(wanted))) {
      return std::numeric_limits<double>::infinity();
    }
  }
  return difference == 0 ? 0 : std::sqrt(difference / norm);
}

double relative_error(const Outputs& actual, const Outputs& expected) {
  const double error = relative_error(actual.out.view, expected.out.view);
  if (!actual.lse || !expected.lse) return error;
  return std::max(error, relative_error(actual.lse->view, expected.lse->view));
}

// Wide enough for rounding in the coarsest type, which a backend may also use along the way.
double default_tolerance(const std::vector<DType>& types, Precision precision) {
  if (std::ranges::count(types, DType::bf16) > 0) return 2e-2;
  if (std::ranges::count(types, DType::f16) > 0) return 3e-3;
  return precision == Precision::fast ? 2e-3 : 1e-4;
}

// OpenMP's threads, and so oneDNN's, spin for a while after a call. False if they never stop.
bool wait_for_idle_threads() {
  constexpr std::chrono::milliseconds kNap(10);
  constexpr std::clock_t kIdle = CLOCKS_PER_SEC / 1000;
  for (int naps = 0; naps < 30; ++naps) {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(kNap);
    if (std::clock() - before < kIdle) return true;
  }
  return false;
}

std::vector<Row> highway_rows(const Arguments& arguments, const Context& defaults) {
  const char* variable = std::getenv("ATTNKIT_TARGET");
  const bool forced = !arguments.target.empty() || (variable != nullptr && *variable != '\0');
  std::vector<Row> rows;
  for (const TargetInfo& target : all_targets()) {
    if (forced && target.name != defaults.target()) continue;
    Row row{.backend = std::string(highway_backend().name), .target = target.name};
    row.usable_target = target.usable;
    if (!target.usable) row.skipped = target.reason;
    rows.push_back(row);
    row.precision = arguments.precision;
    if (target.usable && row.precision == Precision::fast) rows.push_back(row);
  }
  return rows;
}

std::vector<Row> plan_rows(const Arguments& arguments, const Context& defaults) {
  std::vector<Row> rows;
  for (const BackendInfo& backend : all_backends()) {
    const bool asked = arguments.backend.empty() || arguments.backend == backend.name;
    if (backend.name == highway_backend().name) {
      if (asked) rows = highway_rows(arguments, defaults);
    } else if (backend.name == reference_backend().name && arguments.backend != backend.name) {
      if (!arguments.no_check) rows.push_back({std::string(backend.name)});
    } else if (asked) {
      rows.push_back({.backend = std::string(backend.name), .skipped{backend.reason}});
    }
  }
  return rows;
}

// A row, and what it takes to run it.
struct Contender {
  Row* row = nullptr;
  Call call{};
  double spent = 0;  // seconds

  void time_one_call(const Outputs& outputs) {
    const auto start = std::chrono::steady_clock::now();
    call(outputs, row->precision);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    spent += elapsed.count();
    row->seconds = row->calls++ == 0 ? elapsed.count() : std::min(row->seconds, elapsed.count());
  }
};

class Contest {
 public:
  Contest(const Arguments& arguments, const Job& job, Progress& progress)
      : arguments_(arguments),
        job_(job),
        progress_(progress),
        outputs_(job.allocate(arguments.types.output.value_or(job.input_types[0]), arguments.lse)) {
  }

  // The reference is too slow to run twice: its one call gives both its time and the right answer.
  void enter(Row& row) {
    progress_.step(text("running ", row.label()));
    try {
      const Context context = make_context(row.backend, row.target, arguments_.threads);
      Contender contender{&row, job_.prepare(context)};
      if (row.backend == reference_backend().name) {
        expected_ = job_.allocate(DType::f32, arguments_.lse);
        return contender.time_one_call(*expected_);
      }
      contender.call(outputs_, row.precision);  // a warm-up, unless it declines
      contenders_.push_back(contender);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported || row.backend == arguments_.backend) throw;
      row.skipped = error.what();
    }
  }

  // False if some threads would not stop spinning.
  bool take_turns() {
    bool idle = true;
    for (int round = 1; round <= kRounds; ++round) {
      for (Contender& contender : contenders_) {
        const double until = arguments_.seconds * round / kRounds;
        if (round > 1 && contender.spent >= until) continue;
        progress_.step(text("timing ", contender.row->label(), ", round ", round, " of ", kRounds));
        idle = idle && wait_for_idle_threads();
        if (round == 1) time_and_check(contender);
        while (contender.spent < until) contender.time_one_call(outputs_);
      }
    }
    return idle;
  }

 private:
  void time_and_check(Contender& contender) {
    job_.reset(outputs_);
    contender.time_one_call(outputs_);
    if (!expected_) return;
    std::vector<DType> types = job_.input_types;
    types.push_back(outputs_.out.view.dtype);
    Row& row = *contender.row;
    row.error = relative_error(outputs_, *expected_);
    row.tolerance = arguments_.tolerance.value_or(default_tolerance(types, row.precision));
  }

  const Arguments& arguments_;
  const Job& job_;
  Progress& progress_;
  Outputs outputs_;
  std::optional<Outputs> expected_;
  std::vector<Contender> contenders_;
};

}  // namespace

std::string Row::label() const {
  return text(backend, target.empty() ? "" : " ", target,
              precision == Precision::fast ? " fast" : "");
}

Comparison measure(const Arguments& arguments) {
  const Context defaults = make_context(arguments.backend, arguments.target, arguments.threads);
  Progress progress;
  InputFiles files;
  const Job job = make_job(arguments.operation, arguments.types, files);
  if (element_count(job.out_shape) == 0) {
    refuse("the result is ", job.out_shape, ", which leaves nothing to compare");
  }
  Comparison comparison{.operation = job.operation,
                        .description = job.description,
                        .threads = defaults.threads(),
                        .rows = plan_rows(arguments, defaults)};
  Contest contest(arguments, job, progress);
  for (Row& row : comparison.rows) {
    if (row.ran()) contest.enter(row);
  }
  comparison.disturbed = !contest.take_turns();
  comparison.flops = job.flops();
  return comparison;
}

}  // namespace attnkit::cli
