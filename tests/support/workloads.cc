#include "support/workloads.h"

#include <cmath>
#include <memory>

#include "support/attention_case.h"

namespace attnkit::test {
namespace {

Workload stateless(const std::string& name, const Dims& out_shape,
                   const std::function<void(const Context&, const MutableView&)>& call) {
  return {name, out_shape, [call](const Context& context) -> Workload::Bound {
            return [call, context](const MutableView& out) { call(context, out); };
          }};
}

Workload gemm_workload(const std::string& name, const Tensor& a, const Tensor& b) {
  return stateless(name, gemm_shape(a, b), [=](const Context& context, const MutableView& out) {
    gemm(context, a, b, out);
  });
}

Workload softmax_workload(const std::string& name, const Tensor& x, int axis) {
  return stateless(name, x.shape, [=](const Context& context, const MutableView& out) {
    softmax(context, x, out, {.axis = axis});
  });
}

Workload attention_workload(const std::string& name, const AttentionCase& call) {
  return stateless(name, call.q.shape, [=](const Context& context, const MutableView& out) {
    attention(context, call.q, call.k, call.v, out, call.options.get());
  });
}

Workload varlen_workload(Random& random) {
  const Tensor x = random.normals({200, 2, 32});
  const Indices starts = {0, 50, 50, 200};
  return stateless("varlen", x.shape, [=](const Context& context, const MutableView& out) {
    attention_varlen(context, x, x, x, starts, starts, out);
  });
}

Workload merge_workload(Random& random) {
  const Tensor outputs = random.normals({2, 1024, 128});
  const Tensor lses = random.normals({2, 1024});
  return stateless("merge", {1024, 128}, [=](const Context& context, const MutableView& out) {
    const auto shard = [](const Tensor& all, Index i) -> View { return all.select(0, i); };
    merge(context, std::array{shard(outputs, 0), shard(outputs, 1)},
          std::array{shard(lses, 0), shard(lses, 1)}, out);
  });
}

Workload linear_workload(Random& random) {
  const Tensor x = random.normals({70, 270}, DType::bf16);
  const Tensor weight = random.normals({200, 270}, DType::bf16);
  return {"Linear", {70, 200}, [=](const Context& context) -> Workload::Bound {
            const Linear linear(context, {weight});
            return [=](const MutableView& out) { linear(x, out); };
          }};
}

Workload layer_workload(Random& random, Index heads) {
  const Tensor x = random.normals({2, 100, 64});
  const LayerTensors tensors(random, 64);
  return {"SelfAttention, heads=" + std::to_string(heads), x.shape,
          [=](const Context& context) -> Workload::Bound {
            const SelfAttention layer(context, tensors.get(), heads);
            return [=](const MutableView& out) { layer(x, out); };
          }};
}

Workload cache_workload(Random& random) {
  const Tensor q = random.normals({1, 8, 64});
  const Tensor kv = random.normals({2100, 1, 64});
  return {"KVCache", q.shape, [=](const Context& context) -> Workload::Bound {
            const auto cache = std::make_shared<KVCache>(
                context,
                KVCacheOptions{.pages = 132, .kv_heads = 1, .dim = 64, .dtype = DType::f16});
            const std::array sequence = {cache->add_sequence()};
            cache->append(sequence, std::array<Index, 2>{0, kv.shape[0]}, kv, kv);
            return [=](const MutableView& out) {
              cache->attend(sequence, std::array<Index, 2>{0, 1}, q, out);
            };
          }};
}

std::vector<Workload> make_workloads() {
  Random random(1);
  AttentionCase masked = plain_attention(random, {.q_len = 260, .kv_len = 260, .dim = 40});
  masked.options = {.plain = {.causal = true}, .mask = random.normals({260, 260})};
  AttentionCase fast = plain_attention(random, {.q_len = 200, .kv_len = 260, .dim = 64});
  fast.options.plain.precision = Precision::fast;
  const Tensor b = random.normals({600, 500});
  return {
      gemm_workload("gemm", random.normals({40, 600}), b),
      gemm_workload("gemm, few rows", random.normals({2, 600}), b),
      gemm_workload("gemm, in spans", random.normals({20, 4111}), random.normals({4111, 17})),
      softmax_workload("softmax", b, 1),
      softmax_workload("softmax, strided", b, 0),
      softmax_workload("softmax, one row", random.normals({200'000}), 0),
      attention_workload("attention", masked),
      attention_workload("attention, fast", fast),
      attention_workload(
          "decode", plain_attention(random, {.heads = 4, .kv_len = 4100, .dim = 64}, DType::bf16)),
      varlen_workload(random),
      merge_workload(random),
      linear_workload(random),
      layer_workload(random, 1),
      layer_workload(random, 2),
      cache_workload(random),
  };
}

}  // namespace

LayerTensors::LayerTensors(Random& random, Index hidden, DType type) {
  const float spread = 1 / std::sqrt(static_cast<float>(hidden));
  for (Tensor& weight : weights) weight = random.input({hidden, hidden}, type, spread);
  for (std::optional<Tensor>& bias : biases) bias = random.input({hidden}, type, 0.3F);
}

SelfAttentionWeights LayerTensors::get() const {
  return {{weights[0], biases[0]}, {weights[1], biases[1]}, {weights[2], biases[2]}};
}

Tensor Workload::run(const Context& context) const {
  Tensor out(out_shape);
  bind(context)(out);
  return out;
}

const std::vector<Workload>& workloads() {
  static const std::vector<Workload> all = make_workloads();
  return all;
}

void for_each_workload(const std::function<void(const Subject&, const Workload&)>& body) {
  const std::size_t step = rounds(100) < 10 ? 5 : 1;
  for (const Subject& subject : kernel_subjects()) {
    for (std::size_t i = 0; i < workloads().size(); i += step) {
      const Workload& workload = workloads()[i];
      INFO(workload.name, " on ", subject.name);
      body(subject, workload);
    }
  }
}

}  // namespace attnkit::test
