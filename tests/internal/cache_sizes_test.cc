// The sizes of the caches choose tasks and prefetches, but never the order of a sum.
#include "core/backend.h"
#include "support/workloads.h"

namespace attnkit::test {
namespace {

template <Index kL1>
Context with_caches(Subject subject) {
  subject.options.backend = {
      "highway", [](const BackendSetup& setup) {
        const CacheSizes caches = {kL1, 16 * kL1, 64 * kL1};
        return highway_backend().create({setup.kernels, setup.executor, caches});
      }};
  return subject.context();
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

}  // namespace
}  // namespace attnkit::test
