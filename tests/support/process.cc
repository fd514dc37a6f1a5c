#include "support/process.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <fstream>
#include <stdexcept>

namespace attnkit::test {
namespace {

constexpr unsigned kPatienceSeconds = 60;

void set_variable(const char* name, const char* value) {
  if (value == nullptr) {
    unsetenv(name);
  } else {
    setenv(name, value, 1);
  }
}

[[noreturn]] void be_the_child(const std::function<std::string()>& body) {
  alarm(kPatienceSeconds);
  std::string fault;
  try {
    fault = body();
  } catch (const std::exception& error) {
    fault = std::string("it threw: ") + error.what();
  }
  if (!fault.empty()) std::fprintf(stderr, "in the child: %s\n", fault.c_str());
  _exit(fault.empty() ? 0 : 1);
}

}  // namespace

std::string fault_in_child(const std::function<std::string()>& body) {
  const pid_t child = fork();
  if (child == 0) be_the_child(body);
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) return "there was no child";
  if (WIFSIGNALED(status)) return "the child died of signal " + std::to_string(WTERMSIG(status));
  return WEXITSTATUS(status) == 0 ? "" : "the child failed";
}

ScopedVariable::ScopedVariable(const char* name, const char* value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  set_variable(name, value);
}

ScopedVariable::~ScopedVariable() { set_variable(name_, before_ ? before_->c_str() : nullptr); }

ResourceCap::ResourceCap() {
  rlim_t pages_in_use = 0;
  std::ifstream("/proc/self/statm") >> pages_in_use;
  getrlimit(RLIMIT_AS, &before_);
  const rlimit cap = {pages_in_use * sysconf(_SC_PAGESIZE) + (rlim_t{1} << 30), before_.rlim_max};
  if (setrlimit(RLIMIT_AS, &cap) != 0) throw std::runtime_error("setrlimit failed");
  alarm(kPatienceSeconds);
}

ResourceCap::~ResourceCap() {
  alarm(0);
  setrlimit(RLIMIT_AS, &before_);
}

}  // namespace attnkit::test
