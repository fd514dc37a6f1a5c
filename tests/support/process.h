// Changes to the process that a test must undo, or make in a child.
#pragma once

#include <sys/resource.h>

#include <functional>
#include <optional>
#include <string>

namespace attnkit::test {

// Runs `body` in a forked child, which is killed if it hangs. Like `body`, returns "" for a pass.
std::string fault_in_child(const std::function<std::string()>& body);

// Sets an environment variable, or unsets it if `value` is null.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const char* name_;
  std::optional<std::string> before_;
};

// Leaves the process 1 GiB more address space and one minute, after which it is killed.
class ResourceCap {
 public:
  ResourceCap();
  ResourceCap(const ResourceCap&) = delete;
  ResourceCap& operator=(const ResourceCap&) = delete;
  ~ResourceCap();

 private:
  rlimit before_{};
};

}  // namespace attnkit::test
