#include "core/backend.h"

#include <memory>
#include <vector>

#include "attnkit/onednn.h"
#include "core/backend_handle.h"
#include "core/executor.h"
#include "core/layout.h"
#include "onednn/operations.h"
#include "onednn/tensors.h"

namespace attnkit {
namespace onednn {
namespace {

// Keeps the weights as given too, since the layout that oneDNN wants can change with the row count.
class Projection {
 public:
  explicit Projection(const LinearWeights& weights) : weight_(keep(weights.weight, weight_bytes_)) {
    if (weights.bias) bias_ = keep(*weights.bias, bias_bytes_);
  }
  Projection(const Projection&) = delete;
  Projection& operator=(const Projection&) = delete;

  void apply(Runtime& runtime, const View& x, const MutableView& out) const {
    require_small({x, out});
    Scratch scratch(runtime);
    const View rows = with_joined_rows(x).rank() == 2 ? x : View(scratch.copy_of(x, x.dtype));
    const bool direct = with_joined_rows(out).rank() == 2;
    const MutableView result = direct ? out : scratch.tensor(out.dtype, out.shape);
    matmul(runtime,
           {.a = with_joined_rows(rows),
            .b = weight_.transposed(),
            .out = with_joined_rows(result),
            .bias = bias_},
           {.packed = &packed_});
    if (!direct) copy(result, out);
  }

 private:
  static View keep(const View& view, std::vector<std::byte>& bytes) {
    require_small({view});
    bytes.resize(element_count(view.shape) * size_of(view.dtype));
    const MutableView kept(bytes.data(), view.dtype, view.shape);
    copy(view, kept);
    return kept;
  }

  std::vector<std::byte> weight_bytes_;
  std::vector<std::byte> bias_bytes_;
  View weight_;
  std::optional<View> bias_;
  mutable PackedWeights packed_;  // changed only inside Runtime::call
};

class OneDnnLinear final : public PackedLinear {
 public:
  OneDnnLinear(Runtime& runtime, const LinearWeights& weights)
      : runtime_(runtime), projection_(weights) {}

  void run(const View& x, const MutableView& out) const override {
    runtime_.call([&] { projection_.apply(runtime_, x, out); });
  }

 private:
  Runtime& runtime_;
  Projection projection_;
};

class OneDnnSelfAttention final : public PackedSelfAttention {
 public:
  OneDnnSelfAttention(Runtime& runtime, const SelfAttentionWeights& weights, OneDnnAttention path)
      : runtime_(runtime),
        query_(weights.query),
        key_(weights.key),
        value_(weights.value),
        path_(path) {}

  void run(const SelfAttentionProblem& problem) const override {
    require_expressible(problem.attention, path_);
    runtime_.call([&] {
      Scratch scratch(runtime_);
      const auto project = [&](const Projection& projection) {
        const MutableView result = scratch.tensor(DType::f32, problem.x.shape);
        projection.apply(runtime_, problem.x, result);
        return split_heads(result, problem.attention.heads());
      };
      AttentionProblem projected = problem.attention;
      projected.q = project(query_);
      projected.k = project(key_);
      projected.v = project(value_);
      attention(runtime_, projected, path_);
    });
  }

 private:
  Runtime& runtime_;
  Projection query_;
  Projection key_;
  Projection value_;
  OneDnnAttention path_;
};

class OneDnnBackend final : public Backend {
 public:
  OneDnnBackend(int threads, OneDnnAttention path) : runtime_(threads), path_(path) {}

  void gemm(const GemmProblem& problem) override {
    runtime_.call([&] { matmul(runtime_, problem); });
  }

  void softmax(const SoftmaxProblem& problem) override {
    runtime_.call([&] { onednn::softmax(runtime_, problem); });
  }

  void attention(const AttentionProblem& problem) override {
    runtime_.call([&] { onednn::attention(runtime_, problem, path_); });
  }

  void merge(const MergeProblem& /*problem*/) override {
    fail(ErrorCode::unsupported, "oneDNN has no operation that merges attention results");
  }

  std::unique_ptr<PackedLinear> pack_linear(const LinearWeights& weights) override {
    std::unique_ptr<PackedLinear> packed;
    runtime_.call([&] { packed = std::make_unique<OneDnnLinear>(runtime_, weights); });
    return packed;
  }

  std::unique_ptr<PackedSelfAttention> pack_self_attention(const SelfAttentionWeights& weights,
                                                           Index /*heads*/) override {
    std::unique_ptr<PackedSelfAttention> packed;
    runtime_.call(
        [&] { packed = std::make_unique<OneDnnSelfAttention>(runtime_, weights, path_); });
    return packed;
  }

 private:
  Runtime runtime_;
  OneDnnAttention path_;
};

template <OneDnnAttention kPath>
std::unique_ptr<Backend> create(const BackendSetup& setup) {
  return std::make_unique<OneDnnBackend>(setup.executor.threads(), kPath);
}

}  // namespace
}  // namespace onednn

BackendKind onednn_backend() { return onednn_backend(OneDnnAttention::by_shape); }

BackendKind onednn_backend(OneDnnAttention path) {
  using enum OneDnnAttention;
  if (path == graph) return {"onednn", onednn::create<graph>};
  return {"onednn", path == primitives ? onednn::create<primitives> : onednn::create<by_shape>};
}

}  // namespace attnkit

const attnkit_backend* attnkit_onednn_backend() {
  static constexpr attnkit_backend kHandle{attnkit::onednn_backend};
  return &kHandle;
}
