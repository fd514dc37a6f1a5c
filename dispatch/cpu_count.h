#pragma once

#include <string>

namespace attnkit {

// The CPUs that this process may use: the fewer of its affinity mask and its cgroups' quotas.
// /proc/self/cgroup and /sys/fs/cgroup are read under `root`.
int usable_cpus(const std::string& root = "");

}  // namespace attnkit
