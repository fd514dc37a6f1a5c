#include <iostream>

#include "attnkit/context.h"
#include "backends.h"
#include "commands.h"
#include "formats/text.h"
#include "printing.h"

namespace attnkit::cli {
namespace {

Json entry(std::string_view name, std::string_view description, bool usable,
           std::string_view reason) {
  return {{"name", name},
          {"description", description},
          {"usable", usable},
          {"reason", usable ? Json() : Json(reason)}};
}

void print_entries(const std::string& heading, const Json& entries, std::string_view chosen) {
  Table table = {{heading, "status", "description"}};
  std::string reasons;
  for (const Json& item : entries) {
    const std::string name = item["name"];
    const bool usable = item["usable"];
    const char* status = usable ? "usable" : "unusable";
    table.push_back({name, name == chosen ? "chosen" : status, item["description"]});
    if (!usable) reasons += name + ": " + item["reason"].get<std::string>() + '\n';
  }
  std::cout << '\n';
  print_table(table, table.front().size());
  if (!reasons.empty()) std::cout << '\n' << reasons;
}

}  // namespace

void info(const Arguments& arguments) {
  const Context context;
  Json targets = Json::array();
  for (const TargetInfo& target : all_targets()) {
    targets.push_back(entry(target.name, target.description, target.usable, target.reason));
  }
  Json backends = Json::array();
  for (const BackendInfo& backend : all_backends()) {
    backends.push_back(
        entry(backend.name, backend.description, backend.kind.has_value(), backend.reason));
  }
  if (arguments.json) {
    return print_json({{"version", version()},
                       {"cpu", cpu_name()},
                       {"threads", context.threads()},
                       {"target", context.target()},
                       {"backend", context.backend()},
                       {"targets", targets},
                       {"backends", backends}});
  }
  std::cout << "attnkit " << version() << " on " << cpu_name() << ", "
            << counted(context.threads(), "thread") << '\n';
  print_entries("target", targets, context.target());
  print_entries("backend", backends, context.backend());
}

}  // namespace attnkit::cli
