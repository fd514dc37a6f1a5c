#include <csignal>
#include <exception>
#include <iostream>
#include <new>

#include "arguments.h"
#include "commands.h"

namespace attnkit::cli {
namespace {

constexpr int kDone = 0;
constexpr int kBackendsDisagree = 1;
constexpr int kBadInput = 2;

int execute(const Arguments& arguments) {
  if (arguments.command == Command::compare) return compare(arguments) ? kDone : kBackendsDisagree;
  (arguments.command == Command::info ? info : run)(arguments);
  return kDone;
}

int report(const char* message) {
  std::cerr << "attnkit: " << message << '\n';
  return kBadInput;
}

}  // namespace
}  // namespace attnkit::cli

int main(int argc, char** argv) {
  namespace cli = attnkit::cli;
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file size is then an error like a full disk
  try {
    const auto arguments = cli::parse_arguments(argc, argv);
    const int status = arguments ? cli::execute(*arguments) : cli::kDone;
    return std::cout.flush() ? status : cli::report("cannot write to standard output");
  } catch (const std::bad_alloc&) {
    return cli::report("out of memory");
  } catch (const std::exception& error) {
    return cli::report(error.what());
  }
}
