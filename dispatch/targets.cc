// The one table of targets.
#include "dispatch/targets.h"

#include <array>
#include <mutex>
#include <optional>

#include "attnkit/context.h"
#include "core/errors.h"
#include "dispatch/cpu.h"
#include "kernels/kernel_sets.h"
#include "ops/self_check.h"

namespace attnkit {
namespace {

struct Target {
  std::string_view name;
  std::string_view description;
  const KernelSet* (*kernels)();  // null if this build left the target out; runs its instructions
  std::string features;
  std::string (*last_obstacle)() = nullptr;  // asked only if the CPU has the features
  std::optional<std::string> reason{};       // why it is unusable, once known; empty if usable
};

#if defined(__x86_64__)

std::string amx_obstacle() {
  if (std::string refusal = request_amx_permission(); !refusal.empty()) return refusal;
  return multiplies_correctly(*amx_kernels()) ? "" : "AMX got a known product wrong";
}

std::vector<Target> make_table() {
  const std::string avx2 = "avx avx2 fma f16c bmi1 bmi2";
  const std::string avx512 = avx2 + " avx512f avx512dq avx512cd avx512bw avx512vl";
  const std::string bf16 =
      avx512 +
      " avx512vbmi avx512_vbmi2 gfni avx512_vnni avx512_bitalg avx512_vpopcntdq avx512_bf16";
  std::vector<Target> table = {
      {"amx", "AVX-512 with AMX bf16 tiles", amx_kernels, bf16 + " amx_tile amx_bf16",
       amx_obstacle},
      {"avx512_bf16", "AVX-512 with bf16 and 16-bit dot products", avx512_bf16_kernels, bf16},
      {"avx512", "AVX-512", avx512_kernels, avx512},
      {"avx2", "AVX2 with FMA", avx2_kernels, avx2},
      {"sse2", "any x86-64", sse2_kernels, ""},
  };
  // Intel's bf16 dot product is slower than widening to f32; AMD's is twice as fast.
  if (!is_amd()) std::swap(table[1], table[2]);
  return table;
}

#else

std::vector<Target> make_table() {
  return {
      {"sve", "SVE of any vector length", sve_kernels, "sve"},
      {"neon_bf16", "NEON with bf16 dot products", neon_bf16_kernels,
       "aes asimdhp asimddp i8mm bf16"},
      {"neon", "any AArch64", neon_kernels, ""},
  };
}

#endif

std::vector<Target>& table() {
  static std::vector<Target> targets = make_table();
  return targets;
}

std::string find_obstacle(const Target& target) {
  if (const std::string missing = missing_features(target.features); !missing.empty()) {
    return "this machine lacks " + missing;
  }
  if (target.kernels() == nullptr) return "this build of attnkit does not include it";
  return target.last_obstacle != nullptr ? target.last_obstacle() : "";
}

// Found on first use, so that a process that forces another target never asks for AMX.
const std::string& obstacle(Target& target) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (!target.reason) target.reason = find_obstacle(target);
  return *target.reason;
}

}  // namespace

std::vector<TargetInfo> all_targets() {
  return reporting_allocation_failure([] {
    std::vector<TargetInfo> infos;
    for (Target& target : table()) {
      const std::string& reason = obstacle(target);
      infos.push_back(
          {std::string(target.name), std::string(target.description), reason.empty(), reason});
    }
    return infos;
  });
}

std::vector<std::string> targets() {
  return reporting_allocation_failure([] {
    std::vector<std::string> names;
    for (Target& target : table()) {
      if (obstacle(target).empty()) names.emplace_back(target.name);
    }
    return names;
  });
}

ChosenTarget choose_target(std::string_view name, std::string_view source) {
  std::string reason = "no target has that name";
  for (Target& target : table()) {
    if (!name.empty() && name != target.name) continue;
    reason = obstacle(target);
    if (reason.empty()) return {target.name, *target.kernels()};
  }
  std::string usable;
  for (const std::string& each : targets()) usable += concat(usable.empty() ? "" : ", ", each);
  fail(ErrorCode::unsupported, source, " \"", name, "\" cannot run: ", reason,
       ". Usable targets: ", usable);
}

}  // namespace attnkit
