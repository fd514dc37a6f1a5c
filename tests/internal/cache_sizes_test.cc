// The sizes of the caches choose tasks and prefetches, but never the order of a sum.
#include <filesystem>
#include <fstream>
#include <set>

#include "core/backend.h"
#include "dispatch/cpu.h"
#include "support/workloads.h"

namespace attnkit::test {
namespace {

template <Index kL1>
Context with_caches(Subject subject, int threads = 2) {
  subject.options.backend = {
      "highway", [](const BackendSetup& setup) {
        const CacheSizes caches = {kL1, 16 * kL1, 64 * kL1};
        return highway_backend().create({setup.kernels, setup.executor, caches});
      }};
  return subject.context(threads);
}

void check_any_caches(const Subject& subject, const Workload& workload) {
  if (subject.name == "amx_model") return;  // its backend is what brings its kernels
  const Tensor expected = workload.run(subject.context());
  CHECK_SAME_BITS(workload.run(with_caches<4096>(subject)), expected);
  CHECK_SAME_BITS(workload.run(with_caches<1 << 20>(subject)), expected);
}

TEST_CASE("same bits: with small caches and with large ones") {
  for_each_workload(check_any_caches);
}

TEST_CASE("same bits: a few rows on an operand that is prefetched only if it passes the caches") {
  Random random(1);
  constexpr Index kColumns = 2053;
  constexpr Index kDepth = 515;
  const Tensor a = random.normals({8, kDepth});
  const Tensor b = random.normals({kDepth, kColumns});
  const auto bind = [&](const Context& context) {
    return [&](const MutableView& out) { gemm(context, a, b, out); };
  };
  for (const Subject& subject : kernel_subjects()) {
    check_any_caches(subject, {"gemm", {8, kColumns}, bind});
  }
}

TEST_CASE("same bits: bf16 decode on long tokens, in short groups if they pass the caches") {
  Random random(1);
  const auto by_token = [&](Index length) {
    return random.normals({1, length, 17, 128}).contiguous(DType::bf16).swapped(1, 2);
  };
  const Tensor q = by_token(2);
  const Tensor k = by_token(203);
  const Tensor v = by_token(203);
  const auto decode = [&](const Context& context) {
    Tensor out(q.shape, DType::bf16);
    attention(context, q, k, v, out);
    return out;
  };
  for (const Subject& subject : kernel_subjects()) {
    if (subject.name == "amx_model") continue;
    // On one thread, so that a task takes whole tokens.
    CHECK_SAME_BITS(decode(with_caches<16'384>(subject, 1)),
                    decode(with_caches<1 << 20>(subject, 1)));
  }
}

TEST_CASE("same bits: a merge that is prefetched only if it passes the caches") {
  Random random(1);
  const Dims shape = {3, 7, 41, 70};
  const std::array outputs = {random.input(shape, DType::f32), random.input(shape, DType::bf16)};
  const std::array lses = {random.normals({3, 7, 41}), random.normals({3, 7, 41})};
  const auto bind = [&](const Context& context) {
    return [&](const MutableView& out) {
      merge(context, std::array<View, 2>{outputs[0], outputs[1]},
            std::array<View, 2>{lses[0], lses[1]}, out);
    };
  };
  for (const Subject& subject : kernel_subjects())
    check_any_caches(subject, {"merge", shape, bind});
}

TEST_CASE("same bits: a softmax that is written past the caches, whether or not it is aligned") {
  Random random(1);
  for (const Index length : {208, 197, 1501, 4001, 4096, 5000}) {
    const Tensor x = random.normals({200'000 / length, length});
    const auto bind = [&](const Context& context) {
      return [&](const MutableView& out) { softmax(context, x, out); };
    };
    for (const Subject& subject : kernel_subjects()) {
      check_any_caches(subject, {"softmax", x.shape, bind});
    }
  }
}

TEST_CASE("caches: on AMD, the last level is one chiplet's" * doctest::test_suite("native")) {
  std::set<Index> sizes;
  for (const auto& cpu : std::filesystem::directory_iterator("/sys/devices/system/cpu")) {
    if (Index kib = 0; std::ifstream(cpu.path() / "cache/index3/size") >> kib) {
      sizes.insert(kib << 10);
    }
  }
  if (!cpu_name().starts_with("AMD") || sizes.empty()) {
    MESSAGE("SKIPPED: this is not an AMD CPU whose caches Linux lists");
    return;
  }
  CHECK(sizes.contains(cache_sizes().last_level));
}

}  // namespace
}  // namespace attnkit::test
