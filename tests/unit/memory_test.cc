#include <cmath>

#include "support/allocations.h"
#include "support/attention_case.h"
#include "support/workloads.h"

namespace attnkit::test {
namespace {

constexpr Index kMiB = 1 << 20;

// What a new Context allocates for one head of 64 over `length` tokens.
Index attention_scratch(const Subject& subject, Index length, const AttentionOptions& options) {
  const Tensor x = Random(1).normals({1, 1, length, 64});
  const Tensor out(x.shape);
  const HeapUse use = heap_use([&] { attention(subject.context(), x, x, x, out, options); });
  CHECK(std::isfinite(out.values().back()));
  return use.peak_bytes;
}

TEST_CASE("memory: a repeated call allocates nothing") {
  for_each_workload([](const Subject& subject, const Workload& workload) {
    const Tensor out(workload.out_shape);
    for (const Context& context : {subject.context(1), subject.context(3)}) {
      const Workload::Bound call = workload.bind(context);
      call(out);
      const HeapUse use = heap_use([&] {
        for (int repeat = 0; repeat < 3; ++repeat) call(out);
      });
      CHECK(use.allocations == 0);
    }
  });
}

TEST_CASE("memory: a Context gives back all that it took") {
  for_each_workload([](const Subject& subject, const Workload& workload) {
    workload.run(subject.context());  // makes whatever lasts as long as the process
    const HeapUse use = heap_use([&] { workload.run(subject.context()); });
    CHECK(use.allocations > 0);
    CHECK(use.kept_bytes == 0);
  });
}

TEST_CASE("memory: at ten times the length, scratch grows no faster than the length") {
  const Index length = 100 + std::min(rounds(300), 300);
  for (const Subject& subject : kernel_subjects()) {
    CAPTURE(subject.name);
    for (const Precision precision : {Precision::exact, Precision::fast}) {
      const Index longer = attention_scratch(subject, 10 * length, {.precision = precision});
      CHECK(longer <= 10 * attention_scratch(subject, length, {.precision = precision}));
      CHECK(longer < 4 * kMiB);
    }
  }
}

void check_32768_tokens(const Window& window) {
  for (const Subject& subject : kernel_subjects()) {
    CAPTURE(subject.name);
    for (const Precision precision : {Precision::exact, Precision::fast}) {
      CHECK(attention_scratch(subject, 32768, {.window = window, .precision = precision}) <
            16 * kMiB);
    }
  }
}

TEST_CASE("memory: 32,768 tokens in a window take under 16 MiB") { check_32768_tokens({64, 0}); }

TEST_CASE("memory: 32,768 tokens take under 16 MiB" * doctest::test_suite("full")) {
  check_32768_tokens({});
}

TEST_CASE("memory: it stays flat over 100,000 calls of varying shape") {
  const Context context = kernel_subjects().front().context();
  Random random(2);
  const Tensor x = random.normals({1, 2, 32, 32});
  const Tensor out(x.shape);
  const LayerTensors tensors(random, 32);
  const SelfAttention layer(context, tensors.get(), 2);
  KVCache cache(context, {.pages = 4, .kv_heads = 2, .dim = 32});
  const auto five_calls = [&](Index rows, Index columns) {
    const Tensor q = x.slice(2, 0, rows);
    const Tensor kv = x.slice(2, 0, columns);
    attention(context, q, kv, kv, out.slice(2, 0, rows));
    gemm(context, q, kv.swapped(), out.slice(2, 0, rows).slice(3, 0, columns));
    softmax(context, q, out.slice(2, 0, rows), {.axis = 2 + static_cast<int>(columns % 2)});
    layer(q.select(0, 0), out.select(0, 0).slice(1, 0, rows));
    const std::array id = {cache.add_sequence()};
    const Tensor tokens = kv.select(0, 0).swapped(0, 1);
    cache.append(id, std::array<Index, 2>{0, columns}, tokens, tokens);
    cache.free(id[0]);
  };
  for (Index rows = 1; rows <= 32; ++rows) five_calls(rows, 32);
  const HeapUse use = heap_use([&] {
    for (int i = rounds(20'000); i > 0; --i)
      five_calls(random.between(1, 32), random.between(1, 32));
  });
  CHECK(use.kept_bytes < 1024);
  CHECK(use.peak_bytes < 16 * 1024);
}

// Runs `attempt` with each of its allocations failing in turn, and `after_failure` each time.
void fail_each_allocation(const std::function<void()>& attempt,
                          const std::function<void()>& after_failure) {
  for (Index successes = 0;; ++successes) {
    CAPTURE(successes);
    try {
      const MemoryShortage shortage(successes);
      attempt();
      return;
    } catch (const Error& error) {
      REQUIRE(error.code() == ErrorCode::out_of_resources);
    }
    after_failure();
  }
}

TEST_CASE("memory: a call that runs out gives an error, writes nothing and can be repeated") {
  for_each_workload([](const Subject& subject, const Workload& workload) {
    const Workload::Bound call = workload.bind(subject.context(3));
    const Tensor out(workload.out_shape);
    const Tensor untouched = out.clone();
    fail_each_allocation([&] { call(out); }, [&] { CHECK_SAME_BITS(out, untouched); });
    CHECK_SAME_BITS(out, workload.run(subject.context()));
  });
}

TEST_CASE("memory: a constructor that runs out gives an error") {
  Random random(3);
  const LayerTensors tensors(random, 16);
  const SelfAttentionWeights weights = tensors.get();
  for_each_context(all_subjects(), [&](const Context& context) {
    for (const auto& construct : std::initializer_list<std::function<void()>>{
             [] { Context({.threads = 3}); }, [&] { Linear(context, weights.query); },
             [&] { SelfAttention(context, weights, 1); },
             [&] { SelfAttention(context, weights, 2); },
             [&] { KVCache(context, {.pages = 2, .kv_heads = 1, .dim = 1}); }}) {
      int failures = 0;
      fail_each_allocation(construct, [&] { ++failures; });
      CHECK(failures > 0);
    }
  });
}

TEST_CASE("memory: a KVCache that runs out loses nothing") {
  KVCache cache(reference(), {.pages = 40, .page_size = 2, .kv_heads = 1, .dim = 1});
  const Tensor tokens = Tensor({18, 1, 1}).fill(1);
  const Indices starts = {0, 9, 18};
  std::array<KVCache::SequenceId, 2> ids{};
  const auto check_state = [&](Index length, Index free_pages) {
    CHECK(cache.length(ids[0]) == length);
    CHECK(cache.free_pages() == free_pages);
  };
  for (auto& id : ids) fail_each_allocation([&] { id = cache.add_sequence(); }, [] {});
  fail_each_allocation([&] { cache.append(ids, starts, tokens, tokens); },
                       [&] { check_state(0, 40); });
  cache.free(ids[1]);
  fail_each_allocation([&] { ids[1] = cache.fork(ids[0]); }, [&] { check_state(9, 35); });
  fail_each_allocation([&] { cache.append(ids, starts, tokens, tokens); },
                       [&] { check_state(9, 35); });
  for (const auto id : ids) fail_each_allocation([&] { cache.free(id); }, [] {});
  CHECK(cache.free_pages() == 40);
}

}  // namespace
}  // namespace attnkit::test
