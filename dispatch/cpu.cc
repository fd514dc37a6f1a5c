#include "dispatch/cpu.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <system_error>

#include "core/errors.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#else
#include <sys/auxv.h>
#endif

namespace attnkit {
namespace {

#if defined(__x86_64__)

enum Register : std::uint8_t { eax, ebx, ecx, edx };

// Zeros for a leaf that the CPU does not have.
std::array<unsigned, 4> cpuid(unsigned leaf, unsigned subleaf = 0) {
  std::array<unsigned, 4> r{};
  __get_cpuid_count(leaf, subleaf, &r[eax], &r[ebx], &r[ecx], &r[edx]);
  return r;
}

// XCR0: the register files that the operating system saves.
unsigned saved_state() {
  constexpr unsigned kOsxsave = 1U << 27;
  if ((cpuid(1)[ecx] & kOsxsave) == 0) return 0;
  unsigned low = 0;
  unsigned high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

struct Feature {
  std::string_view name;
  unsigned leaf;
  unsigned subleaf;
  Register word;
  unsigned bit;
  unsigned state = 0;

  bool present() const {
    return (cpuid(leaf, subleaf)[word] >> bit & 1) != 0 &&
           (state == 0 || (saved_state() & state) == state);
  }
};

constexpr unsigned kYmmState = 0x6;
constexpr unsigned kZmmState = 0xe6;
constexpr unsigned kTileState = 0x60000;

constexpr auto kFeatures = std::to_array<Feature>({
    {"fma", 1, 0, ecx, 12},
    {"avx", 1, 0, ecx, 28, kYmmState},
    {"f16c", 1, 0, ecx, 29},
    {"bmi1", 7, 0, ebx, 3},
    {"avx2", 7, 0, ebx, 5},
    {"bmi2", 7, 0, ebx, 8},
    {"avx512f", 7, 0, ebx, 16, kZmmState},
    {"avx512dq", 7, 0, ebx, 17},
    {"avx512cd", 7, 0, ebx, 28},
    {"avx512bw", 7, 0, ebx, 30},
    {"avx512vl", 7, 0, ebx, 31},
    {"avx512vbmi", 7, 0, ecx, 1},
    {"avx512_vbmi2", 7, 0, ecx, 6},
    {"gfni", 7, 0, ecx, 8},
    {"avx512_vnni", 7, 0, ecx, 11},
    {"avx512_bitalg", 7, 0, ecx, 12},
    {"avx512_vpopcntdq", 7, 0, ecx, 14},
    {"avx512_bf16", 7, 1, eax, 5},
    {"amx_bf16", 7, 0, edx, 22},
    {"amx_tile", 7, 0, edx, 24, kTileState},
});

#else

struct Feature {
  std::string_view name;
  unsigned long word;
  unsigned bit;

  bool present() const { return (getauxval(word) >> bit & 1) != 0; }
};

// Bit numbers from Linux's asm/hwcap.h, whose older versions lack some of the names.
constexpr auto kFeatures = std::to_array<Feature>({
    {"aes", AT_HWCAP, 3},
    {"asimdhp", AT_HWCAP, 10},
    {"asimddp", AT_HWCAP, 20},
    {"sve", AT_HWCAP, 22},
    {"i8mm", AT_HWCAP2, 13},
    {"bf16", AT_HWCAP2, 14},
});

#endif

Index cache_size(int name, Index typical) {
  const Index bytes = sysconf(name);
  return bytes > 0 ? bytes : typical;
}

// On AMD, glibc may give the sum for all the chiplets, though a core can fill only its own one's.
Index last_level_size() {
#if defined(__x86_64__)
  if (const auto cache = cpuid(0x8000001d, 3); (cache[eax] >> 5 & 7) == 3) {
    const Index ways = (cache[ebx] >> 22) + 1;
    const Index partitions = (cache[ebx] >> 12 & 0x3ff) + 1;
    const Index line = (cache[ebx] & 0xfff) + 1;
    return ways * partitions * line * (Index{cache[ecx]} + 1);
  }
#endif
  return cache_size(_SC_LEVEL3_CACHE_SIZE, 32 << 20);
}

}  // namespace

std::string missing_features(std::string_view features) {
  const std::string needed = concat(" ", features, " ");
  std::string missing;
  for (const Feature& feature : kFeatures) {
    if (needed.contains(concat(" ", feature.name, " ")) && !feature.present()) {
      missing += concat(missing.empty() ? "" : ", ", feature.name);
    }
  }
  return missing;
}

CacheSizes cache_sizes() {
  return {.l1 = cache_size(_SC_LEVEL1_DCACHE_SIZE, 32 << 10),
          .l2 = cache_size(_SC_LEVEL2_CACHE_SIZE, 1 << 20),
          .last_level = last_level_size()};
}

#if defined(__x86_64__)

std::string cpu_name() {
  std::array<char, 49> brand{};
  for (std::size_t part = 0; part < 3; ++part) {
    std::memcpy(&brand[16 * part], cpuid(0x80000002 + part).data(), 16);
  }
  std::string name = brand.data();
  name.erase(name.find_last_not_of(' ') + 1).erase(0, name.find_first_not_of(' '));
  // Virtual machines often give only a product line, which the family and model pin down.
  const unsigned signature = cpuid(1)[eax];
  const unsigned family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
  const unsigned model = (signature >> 4 & 0xf) | (signature >> 12 & 0xf0);
  return concat(name, " (family ", family, ", model ", model, ")");
}

bool is_amd() { return cpuid(0)[ebx] == signature_AMD_ebx; }

std::string request_amx_permission() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
  if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0) return "";
  const int cause = errno;
  return concat("Linux refused permission to use AMX: ",
                cause == ENOSPC ? "a thread's sigaltstack is too small for the tile registers"
                                : std::generic_category().message(cause));
}

#else

std::string cpu_name() { return "AArch64"; }

#endif

}  // namespace attnkit
