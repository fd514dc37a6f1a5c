#include <algorithm>
#include <format>
#include <iostream>

#include "attnkit/context.h"
#include "commands.h"
#include "comparison.h"
#include "formats/text.h"
#include "printing.h"

namespace attnkit::cli {
namespace {

std::string precision_of(const Row& row) {
  return row.precision == Precision::fast ? "fast" : "exact";
}

double gflops(const Comparison& comparison, const Row& row) {
  return comparison.flops / row.seconds / 1e9;
}

std::optional<double> speed_vs_onednn(const Comparison& comparison, const Row& row) {
  const auto onednn = std::ranges::find(comparison.rows, "onednn", &Row::backend);
  if (onednn == comparison.rows.end() || !onednn->ran()) return std::nullopt;
  return onednn->seconds / row.seconds;
}

Json json_of(const Comparison& comparison, const Row& row) {
  const auto or_null = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
  Json result = {{"backend", row.backend},
                 {"target", row.target.empty() ? Json() : Json(row.target)},
                 {"precision", precision_of(row)}};
  if (!row.ran()) {
    result.update({{"status", "skipped"}, {"reason", row.skipped}});
    return result;
  }
  result.update({{"status", row.agrees() ? "ok" : "disagrees"},
                 {"seconds", row.seconds},
                 {"calls", row.calls},
                 {"gflops", gflops(comparison, row)},
                 {"speed_vs_onednn", or_null(speed_vs_onednn(comparison, row))},
                 {"error", or_null(row.error)},
                 {"tolerance", row.error ? Json(row.tolerance) : Json()}});
  return result;
}

std::vector<std::string> cells_of(const Comparison& comparison, const Row& row) {
  const std::string target = row.target.empty() ? "-" : row.target;
  if (!row.ran()) return {row.backend, target, "skipped: " + row.skipped};
  const std::optional<double> speed = speed_vs_onednn(comparison, row);
  return {row.backend,
          target,
          precision_of(row),
          std::format("{:.{}f}", row.seconds * 1e3, row.seconds < 1e-5 ? 5 : 3),
          std::format("{:.1f}", gflops(comparison, row)),
          speed ? std::format("{:.2f}x", *speed) : "-",
          row.error ? std::format("{:.1e}", *row.error) : "-"};
}

void print_as_table(const Comparison& comparison) {
  std::println(std::cout, "{}: {}\n{}, {}\n", comparison.operation, comparison.description,
               cpu_name(), counted(comparison.threads, "thread"));
  Table table = {
      {"backend", "target", "precision", "time (ms)", "GFLOP/s", "vs oneDNN", "error vs f64"}};
  std::string unusable;
  for (const Row& row : comparison.rows) {
    if (row.usable_target) {
      table.push_back(cells_of(comparison, row));
    } else {
      unusable += text(unusable.empty() ? "" : ", ", row.target);
    }
  }
  print_table(table, 3);
  if (unusable.empty()) return;
  std::cout << "\nTargets that cannot run here: " << unusable << " (`attnkit info` says why).\n";
}

}  // namespace

bool compare(const Arguments& arguments) {
  const Comparison comparison = measure(arguments);
  const bool agree = std::ranges::all_of(comparison.rows, &Row::agrees);
  if (arguments.json) {
    Json results = Json::array();
    for (const Row& row : comparison.rows) results.push_back(json_of(comparison, row));
    print_json({{"operation", comparison.operation},
                {"description", comparison.description},
                {"cpu", cpu_name()},
                {"threads", comparison.threads},
                {"flops", comparison.flops},
                {"agree", arguments.no_check ? Json() : Json(agree)},
                {"results", results}});
  } else {
    print_as_table(comparison);
  }
  for (const Row& row : comparison.rows) {
    if (!row.error || row.agrees()) continue;
    std::println(std::cerr,
                 "attnkit: {} disagrees with the reference: its error of {:.1e} is past the "
                 "tolerance of {:g}",
                 row.label(), *row.error, row.tolerance);
  }
  if (comparison.disturbed) {
    std::cerr << "attnkit: idle threads kept spinning and may have slowed other rows; unset "
                 "OMP_WAIT_POLICY and GOMP_SPINCOUNT\n";
  }
  return agree;
}

}  // namespace attnkit::cli
