// Choosing the target and the number of threads.
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>

#include "dispatch/cpu_count.h"
#include "support/process.h"
#include "support/workloads.h"

namespace attnkit::test {
namespace {

struct NoDefaults {
  ScopedVariable target{"ATTNKIT_TARGET", nullptr};
  ScopedVariable threads{"ATTNKIT_THREADS", nullptr};
};

TEST_CASE_FIXTURE(NoDefaults, "Context: the best usable target is the default") {
  const Context context;
  CHECK(context.backend() == "highway");
  CHECK(context.target() == targets().front());
  CHECK(context.threads() == usable_cpus());
  CHECK(reference().backend() == "reference");
}

TEST_CASE("Context: a target runs if it is usable, and is otherwise refused with the reason") {
  const std::vector<std::string> usable = targets();
  for (const TargetInfo& target : all_targets()) {
    CAPTURE(target.name);
    CHECK(target.usable == target.reason.empty());
    CHECK(target.usable == std::ranges::contains(usable, target.name));
    if (target.usable) {
      CHECK(Context({.target = target.name}).target() == target.name);
    } else {
      CHECK_ERROR(Context({.target = target.name}), unsupported, target.name, target.reason,
                  usable.front(), usable.back());
    }
  }
  CHECK_ERROR(Context({.target = "mmx"}), unsupported, "mmx", usable.front(), usable.back());
}

TEST_CASE_FIXTURE(NoDefaults, "Context: options come before the environment's defaults") {
  const ScopedVariable last("ATTNKIT_TARGET", targets().back().c_str());
  const ScopedVariable five("ATTNKIT_THREADS", "5");
  CHECK(Context().target() == targets().back());
  CHECK(Context().threads() == 5);
  const Context chosen({.target = targets().front(), .threads = 3});
  CHECK(chosen.target() == targets().front());
  CHECK(chosen.threads() == 3);
}

TEST_CASE_FIXTURE(NoDefaults, "Context: bad settings are refused by name") {
  for (const int count : {-1, kMaxThreads + 1}) {
    CHECK_ERROR(Context({.threads = count}), invalid_argument, "threads", std::to_string(count));
  }
  for (const char* text : {"many", "-2", "2x", "99999999999999999999"}) {
    const ScopedVariable bad("ATTNKIT_THREADS", text);
    CHECK_ERROR(Context(), invalid_argument, "ATTNKIT_THREADS", text);
  }
  const ScopedVariable bad("ATTNKIT_TARGET", "mmx");
  CHECK_ERROR(Context(), unsupported, "ATTNKIT_TARGET", "mmx", targets().front());
}

TEST_CASE_FIXTURE(NoDefaults, "Context: an affinity mask of one CPU gives one thread") {
  cpu_set_t usual;
  REQUIRE(sched_getaffinity(0, sizeof usual, &usual) == 0);
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
  CHECK(Context().threads() == 1);
  sched_setaffinity(0, sizeof usual, &usual);
}

// The count of CPUs on a system whose cgroup files are these. Their paths are under /sys/fs/cgroup.
int cpus_with(const std::string& membership, const std::map<std::string, std::string>& files) {
  namespace fs = std::filesystem;
  std::string root = fs::temp_directory_path() / "attnkit-XXXXXX";
  REQUIRE(mkdtemp(root.data()) != nullptr);
  const auto write = [](const fs::path& path, const std::string& text) {
    fs::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  };
  write(root + "/proc/self/cgroup", membership);
  for (const auto& [path, text] : files) write(fs::path(root) / "sys/fs/cgroup" / path, text);
  const int cpus = usable_cpus(root);
  fs::remove_all(root);
  return cpus;
}

TEST_CASE("Context: a cgroup quota limits the threads") {
  const int unlimited = cpus_with("", {});
  if (unlimited == 1) MESSAGE("SKIPPED: with one CPU, a quota can make no difference");
  CHECK(cpus_with("0::/", {{"cpu.max", "100000 100000"}}) == 1);
  CHECK(cpus_with("0::/", {{"cpu.max", "1000 100000"}}) == 1);
  CHECK(cpus_with("0::/", {{"cpu.max", "150000 100000"}}) == std::min(2, unlimited));
  CHECK(cpus_with("0::/a/b", {{"a/cpu.max", "50 50"}, {"a/b/cpu.max", "max 50"}}) == 1);
  CHECK(cpus_with("0::/seen/from/the/host", {{"cpu.max", "50 50"}}) == 1);
  CHECK(cpus_with("0::/a", {{"b/cpu.max", "50 50"}}) == unlimited);
  for (const char* text : {"max 100000", "900000000000 100", "100 0", "nonsense", ""}) {
    CHECK(cpus_with("0::/", {{"cpu.max", text}}) == unlimited);
  }

  const auto version_1 = [](const std::string& quota) {
    return cpus_with("5:cpuset:/other\n4:cpu,cpuacct:/job\n0::/",
                     {{"cpu,cpuacct/job/cpu.cfs_quota_us", quota},
                      {"cpu,cpuacct/job/cpu.cfs_period_us", "100000"}});
  };
  CHECK(version_1("100000") == 1);
  CHECK(version_1("-1") == unlimited);
}

// Linux grants AMX to a process for good, so the check needs one that has not asked yet.
TEST_CASE("in a new process with a small signal stack" * doctest::skip()) {
  static std::array<char, 8192> memory;
  const stack_t stack = {.ss_sp = memory.data(), .ss_flags = 0, .ss_size = memory.size()};
  REQUIRE(sigaltstack(&stack, nullptr) == 0);
  const TargetInfo amx = all_targets().front();
  REQUIRE(amx.name == "amx");
  CHECK_FALSE(amx.usable);
  CHECK(amx.reason.contains("stack"));
  const Context context;
  CHECK(context.target() == all_targets().at(1).name);
  const Workload& workload = workloads().front();
  CHECK(relative_l2_error(workload.run(context), workload.run(reference())) < 1e-6);
}

TEST_CASE_FIXTURE(NoDefaults, "Context: if Linux refuses AMX, the next best target runs") {
  if (targets().front() != "amx") {
    MESSAGE("SKIPPED: this machine has no AMX for Linux to refuse");
    return;
  }
  CHECK_PASSED(fault_in_child([] {
    execl("/proc/self/exe", "attnkit_tests", "--no-skip", "--test-case=in a new process*", nullptr);
    return "execl failed";
  }));
}

}  // namespace
}  // namespace attnkit::test
