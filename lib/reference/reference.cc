// The semantics of every operation, as plain f64 loops.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "core/backend.h"
#include "core/executor.h"
#include "core/layout.h"

namespace attnkit {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

// Element `index` of a row of `view`.
double load(const View& view, const std::byte* row, Index index) {
  const std::byte* element = row + index * view.strides[-1] * size_of(view.dtype);
  if (view.dtype == DType::f32) return *reinterpret_cast<const float*>(element);
  return load_element(element, view.dtype);
}

void store(const MutableView& view, std::byte* row, Index index, double value) {
  store_element(row + index * view.strides[-1] * size_of(view.dtype), view.dtype,
                static_cast<float>(value));
}

// Turns logits into weights, in place, and returns the log of the denominator.
double normalise(std::span<double> logits, double sink = kMinusInfinity) {
  double peak = std::max(sink, std::numeric_limits<double>::lowest());
  for (const double logit : logits) peak = std::max(peak, logit);
  double sum = std::exp(sink - peak);
  for (double& logit : logits) sum += logit = std::exp(logit - peak);
  for (double& weight : logits) weight = sum == 0 ? 0 : weight / sum;
  return peak + std::log(sum);
}

// Calls body(row, doubles) for each row, with `count` doubles of scratch.
template <class Body>
void for_each_row(Executor& executor, Index rows, Index count, const Body& body) {
  executor.run({rows, executor.threads()}, count * Index{sizeof(double)}, Subnormals::keep,
               [&](Index row, Arena arena) {
                 body(row, std::span<double>(arena.take<double>(count), count));
               });
}

// One query of one head. query(i), key(j)(i) and value(j)(i) give the operands' elements.
template <class Query, class Key, class Value>
void attend(const AttentionProblem& p, Index b, Index head, Index row, std::span<double> scratch,
            const Query& query, const Key& key, const Value& value) {
  const Sequence sequence = p.sequence(b);
  const Range range = p.visible_keys(sequence, row);
  const auto visible = [&](Index j) { return p.mask_value(b, head, row, j) != kMinusInfinity; };
  const std::span<double> sums = scratch.first(p.v_dim());
  const std::span<double> weights = scratch.subspan(p.v_dim(), range.size());

  for (Index j = range.begin; j < range.end; ++j) {
    double score = 0;
    const auto key_j = key(j);
    for (Index i = 0; i < p.dim(); ++i) score += query(i) * key_j(i);
    score *= p.scale;
    if (p.softcap != 0) score = p.softcap * std::tanh(score / p.softcap);
    if (!p.alibi_slopes.empty()) {
      score -= p.alibi_slopes[head] * static_cast<double>(std::abs(row + sequence.offset - j));
    }
    weights[j - range.begin] = visible(j) ? score + p.mask_value(b, head, row, j) : kMinusInfinity;
  }
  const double lse = normalise(weights, p.sinks.empty() ? kMinusInfinity : p.sinks[head]);

  std::ranges::fill(sums, 0.0);
  for (Index j = range.begin; j < range.end; ++j) {
    if (!visible(j)) continue;
    const auto value_j = value(j);
    for (Index i = 0; i < p.v_dim(); ++i) sums[i] += weights[j - range.begin] * value_j(i);
  }
  std::byte* out = AttentionProblem::row_of(p.out, b, head, sequence.q_begin + row);
  for (Index i = 0; i < p.v_dim(); ++i) store(p.out, out, i, sums[i]);
  if (p.lse)
    store(*p.lse, AttentionProblem::row_of(*p.lse, b, head, sequence.q_begin + row), 0, lse);
}

// Calls body(b, head, row, scratch) for each query, with the scratch that `attend` needs.
template <class Body>
void for_each_query(Executor& executor, const AttentionProblem& p, const Body& body) {
  std::vector<Index> starts = {0};
  Index longest = 0;
  for (Index b = 0; b < p.batch(); ++b) {
    starts.push_back(starts.back() + p.sequence(b).q_len);
    longest = std::max(longest, p.sequence(b).kv_len);
  }
  for_each_row(executor, p.heads() * starts.back(), p.v_dim() + longest,
               [&](Index index, std::span<double> scratch) {
                 const Index token = index % starts.back();
                 const Index b = std::ranges::upper_bound(starts, token) - starts.begin() - 1;
                 body(b, index / starts.back(), token - starts[b], scratch);
               });
}

class Projection {
 public:
  explicit Projection(const LinearWeights& weights)
      : in_(weights.weight.shape[1]), bias_(weights.weight.shape[0]) {
    weight_.reserve(in_ * bias_.size());
    for (Index n = 0; n < std::ssize(bias_); ++n) {
      const std::byte* row = row_address(weights.weight, n);
      for (Index k = 0; k < in_; ++k) weight_.push_back(load(weights.weight, row, k));
      if (weights.bias) bias_[n] = load(*weights.bias, weights.bias->address(0), n);
    }
  }

  // Calls emit(row, column, value) for every output.
  template <class Emit>
  void apply(Executor& executor, const View& x, const Emit& emit) const {
    for_each_row(executor, row_count(x), in_, [&](Index row, std::span<double> input) {
      for (Index k = 0; k < in_; ++k) input[k] = load(x, row_address(x, row), k);
      for (Index n = 0; n < std::ssize(bias_); ++n) {
        double sum = 0;
        for (Index k = 0; k < in_; ++k) sum += input[k] * weight_[n * in_ + k];
        emit(row, n, sum + bias_[n]);
      }
    });
  }

 private:
  Index in_;
  std::vector<double> weight_;
  std::vector<double> bias_;
};

class ReferenceLinear final : public PackedLinear {
 public:
  ReferenceLinear(Executor& executor, const LinearWeights& weights)
      : executor_(executor), projection_(weights) {}

  void run(const View& x, const MutableView& out) const override {
    projection_.apply(executor_, x, [&](Index row, Index column, double value) {
      store(out, row_address(out, row), column, value);
    });
  }

 private:
  Executor& executor_;
  Projection projection_;
};

class ReferenceSelfAttention final : public PackedSelfAttention {
 public:
  ReferenceSelfAttention(Executor& executor, const SelfAttentionWeights& weights)
      : executor_(executor),
        projections_{Projection(weights.query), Projection(weights.key),
                     Projection(weights.value)} {}

  void run(const SelfAttentionProblem& problem) const override {
    const Index length = problem.x.shape[1];
    const Index hidden = problem.x.shape[2];
    std::array<std::vector<double>, 3> qkv;
    for (std::size_t i = 0; i < qkv.size(); ++i) {
      qkv[i].resize(element_count(problem.x.shape));
      projections_[i].apply(executor_, problem.x, [&](Index row, Index column, double value) {
        qkv[i][row * hidden + column] = value;
      });
    }
    const AttentionProblem& p = problem.attention;
    for_each_query(executor_, p, [&](Index b, Index head, Index row, std::span<double> scratch) {
      const auto rows_of = [&](const std::vector<double>& projected) {
        const double* first = projected.data() + b * length * hidden + head * p.dim();
        return [=](Index token) { return [=](Index i) { return first[token * hidden + i]; }; };
      };
      attend(p, b, head, row, scratch, rows_of(qkv[0])(row), rows_of(qkv[1]), rows_of(qkv[2]));
    });
  }

 private:
  Executor& executor_;
  std::array<Projection, 3> projections_;
};

class ReferenceBackend final : public Backend {
 public:
  explicit ReferenceBackend(Executor& executor) : executor_(executor) {}

  void gemm(const GemmProblem& p) override {
    const Index m = p.out.shape[-2];
    const Index n = p.out.shape[-1];
    const Index depth = p.a.shape[-1];
    for_each_row(executor_, row_count(p.out), n, [&](Index row, std::span<double> sums) {
      std::ranges::fill(sums, 0.0);
      for (Index k = 0; k < depth; ++k) {
        const double a = load(p.a, row_address(p.a, row), k);
        const std::byte* b = row_address(p.b, row / m * depth + k);
        for (Index j = 0; j < n; ++j) sums[j] += a * load(p.b, b, j);
      }
      std::byte* out = row_address(p.out, row);
      for (Index j = 0; j < n; ++j) {
        double value = depth > 0 ? p.alpha * sums[j] : 0;
        if (p.beta != 0) value += p.beta * load(p.out, out, j);
        if (p.bias) value += load(*p.bias, p.bias->address(0), j);
        store(p.out, out, j, value);
      }
    });
  }

  void softmax(const SoftmaxProblem& p) override {
    const Index length = p.x.shape[-1];
    for_each_row(executor_, row_count(p.x), length, [&](Index row, std::span<double> values) {
      const std::byte* x = row_address(p.x, row);
      double peak = std::numeric_limits<double>::lowest();
      for (Index i = 0; i < length; ++i) peak = std::max(peak, load(p.x, x, i));
      for (Index i = 0; i < length; ++i) values[i] = load(p.x, x, i) - peak;
      const double lse = normalise(values);
      std::byte* out = row_address(p.out, row);
      for (Index i = 0; i < length; ++i) {
        const double log = lse == kMinusInfinity ? lse : load(p.x, x, i) - peak - lse;
        store(p.out, out, i, p.log ? log : values[i]);
      }
    });
  }

  void attention(const AttentionProblem& p) override {
    for_each_query(executor_, p, [&](Index b, Index head, Index row, std::span<double> scratch) {
      const Sequence sequence = p.sequence(b);
      const auto elements = [](const View& view, const std::byte* first) {
        return [&view, first](Index i) { return load(view, first, i); };
      };
      const auto keys_of = [&](const View& view) {
        return [&](Index j) {
          return elements(view, p.key_row(view, b, sequence, head / p.group(), j));
        };
      };
      attend(p, b, head, row, scratch,
             elements(p.q, AttentionProblem::row_of(p.q, b, head, sequence.q_begin + row)),
             keys_of(p.k), keys_of(p.v));
    });
  }

  void merge(const MergeProblem& p) override {
    const Index shards = std::ssize(p.outputs);
    const int axes = p.out.rank() - 1;
    for_each_row(executor_, row_count(p.out), shards, [&](Index row, std::span<double> weights) {
      const auto lse_of = [&](Index shard) {
        const View& lses = p.lses[shard];
        return load_element(lses.address(leading_offset(lses, axes, row)), DType::f32);
      };
      for (Index shard = 0; shard < shards; ++shard) weights[shard] = lse_of(shard);
      const auto lse = static_cast<float>(normalise(weights));
      for (Index i = 0; i < p.out.shape[-1]; ++i) {
        double sum = 0;
        for (Index shard = 0; shard < shards; ++shard) {
          if (lse_of(shard) == kMinusInfinity) continue;
          sum += weights[shard] * load(p.outputs[shard], row_address(p.outputs[shard], row), i);
        }
        store(p.out, row_address(p.out, row), i, sum);
      }
      if (p.lse) store_element(p.lse->address(leading_offset(*p.lse, axes, row)), DType::f32, lse);
    });
  }

  std::unique_ptr<PackedLinear> pack_linear(const LinearWeights& weights) override {
    return std::make_unique<ReferenceLinear>(executor_, weights);
  }

  std::unique_ptr<PackedSelfAttention> pack_self_attention(const SelfAttentionWeights& weights,
                                                           Index /*heads*/) override {
    return std::make_unique<ReferenceSelfAttention>(executor_, weights);
  }

 private:
  Executor& executor_;
};

}  // namespace

BackendKind reference_backend() {
  return {"reference", [](const BackendSetup& setup) -> std::unique_ptr<Backend> {
            return std::make_unique<ReferenceBackend>(setup.executor);
          }};
}

}  // namespace attnkit
