#include "dispatch/cpu_count.h"

#include <sched.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string_view>

#include "attnkit/context.h"
#include "core/index.h"

namespace attnkit {
namespace {

// Empty if the file is missing. With stdio, because streams would add their locale machinery to
// every program that links us.
std::string read_file(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "re"),
                                                             &std::fclose);
  std::string text(file ? 16384 : 0, '\0');
  if (file) text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  return text;
}

Index affinity_cpus() {
  std::array<cpu_set_t, 8> mask{};  // room for 8,192 CPUs, the kernel's own limit
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return 1;
  return CPU_COUNT_S(sizeof mask, mask.data());
}

// Version 2 keeps quota and period in one file and version 1 in two. "max" and -1 mean no quota.
Index quota_cpus(const std::string& folder) {
  const std::string text = read_file(folder + "/cpu.max") +
                           read_file(folder + "/cpu.cfs_quota_us") + " " +
                           read_file(folder + "/cpu.cfs_period_us");
  char* rest = nullptr;
  const Index quota = std::strtoll(text.c_str(), &rest, 10);
  const Index period = std::strtoll(rest, nullptr, 10);
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : kMaxThreads;
}

// The tightest quota from a cgroup up to its mount point, which in a container is the only level
// that exists.
Index inherited_quota_cpus(const std::string& mount, std::string_view group) {
  Index cpus = quota_cpus(mount);
  for (; group.size() > 1 && group.front() == '/'; group = group.substr(0, group.rfind('/'))) {
    cpus = std::min(cpus, quota_cpus(mount + std::string(group)));
  }
  return cpus;
}

// Removes and returns the text up to the first `separator`.
std::string_view next_field(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), field.size() + 1));
  return field;
}

}  // namespace

int usable_cpus(const std::string& root) {
  Index cpus = std::min<Index>(affinity_cpus(), kMaxThreads);
  const std::string mount = root + "/sys/fs/cgroup";
  const std::string groups = read_file(root + "/proc/self/cgroup");
  for (std::string_view lines = groups; !lines.empty();) {
    std::string_view line = next_field(lines, '\n');  // id:controllers:path
    next_field(line, ':');
    const std::string controllers(next_field(line, ':'));
    if (controllers.empty()) {
      cpus = std::min(cpus, inherited_quota_cpus(mount, line));
    } else if (("," + controllers + ",").contains(",cpu,")) {
      cpus = std::min({cpus, inherited_quota_cpus(mount + "/cpu", line),
                       inherited_quota_cpus((mount + "/").append(controllers), line)});
    }
  }
  return static_cast<int>(cpus);
}

}  // namespace attnkit
