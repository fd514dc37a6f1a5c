// Relative L2 error against f64. The Python tests compare it with PyTorch's on the same input.
#include "support/attention_case.h"
#include "support/workloads.h"

namespace attnkit::test {
namespace {

void check_error(const AttentionCase& call, double limit) {
  INFO(call.describe());
  const Tensor expected = call.run(reference(), DType::f32).out;
  for_each_context(kernel_subjects(), [&](const Context& context) {
    CHECK(relative_l2_error(call.run(context, DType::f32).out, expected) <= limit);
  });
}

TEST_CASE("accuracy: every exact operation is within 1e-6") {
  for_each_workload([](const Subject& subject, const Workload& workload) {
    if (workload.name.ends_with("fast")) return;
    CHECK(relative_l2_error(workload.run(subject.context()), workload.run(reference())) <= 1e-6);
  });
}

TEST_CASE("accuracy: half-precision inputs with an f32 output lose nothing more") {
  Random random(1);
  for (const DType type : kFloatTypes) {
    check_error(plain_attention(random, {.q_len = 70, .kv_len = 300, .dim = 64}, type), 1e-6);
  }
}

TEST_CASE("accuracy: error does not build up over many keys") {
  Random random(2);
  for (const Index q_len : {1, 33}) {
    AttentionCase call = plain_attention(random, {.q_len = q_len, .kv_len = rounds(50'000)});
    call.v.generate([&](const Dims&) { return 3 + random.normal(); });
    check_error(call, 1e-6);
  }
}

TEST_CASE("accuracy: sharp scores in decode, however many heads share a KV head") {
  Random random(5);
  for (const Index heads : {7, 48, 71}) {
    AttentionCase call = plain_attention(
        random, {.batch = 6, .heads = heads, .kv_heads = 1, .q_len = 1, .kv_len = 300, .dim = 120});
    call.options.plain.scale = 0.4F;
    check_error(call, 8e-7);
  }
}

TEST_CASE("accuracy: sharp scores on few keys") {
  Random random(6);
  for (const Index kv_len : {9, 11}) {
    AttentionCase call =
        plain_attention(random, {.batch = 8, .q_len = 40, .kv_len = kv_len, .dim = 128});
    call.options.plain.scale = 0.4F;
    check_error(call, 3.2e-7);
  }
}

TEST_CASE("accuracy: precision fast is within 1e-3") {
  Random random(3);
  for (const bool causal : {false, true}) {
    const Index length = 140 + rounds(260);
    AttentionCase call =
        plain_attention(random, {.q_len = length, .kv_len = length, .dim = causal ? 64 : 128});
    call.options.plain = {.causal = causal, .precision = Precision::fast};
    check_error(call, 1e-3);

    const auto magnify = [](const Tensor& part, float factor) {
      Values values = part.values();
      for (float& value : values) value *= factor;
      part.assign(values);
    };
    INFO("with a few channels 20 times larger than the rest");
    for (const Tensor& tensor : {call.v, call.k, call.q}) {
      for (const Index channel : {3, 17, 40}) magnify(tensor.select(3, channel), 20);
      check_error(call, 1e-3);
    }
  }
}

TEST_CASE("accuracy: precision fast cannot overflow, whatever the magnitudes") {
  Random random(4);
  AttentionCase call = plain_attention(random, {.q_len = 140, .kv_len = 260, .dim = 64});
  call.options.plain.precision = Precision::fast;
  for (const float size : {1e-18F, 1.0F, 1e18F}) {
    CAPTURE(size);
    call.q.fill(1 / size);
    call.k.fill(-size);
    call.v.fill(size);
    check_error(call, 1e-3);
    call.q.assign(random.values(element_count(call.q.shape), 1 / size));
    call.k.assign(random.values(element_count(call.k.shape), size));
    call.v.assign(random.values(element_count(call.v.shape), size));
    check_error(call, 1e-3);
  }
}

}  // namespace
}  // namespace attnkit::test
