#include "job.h"

#include <cmath>
#include <limits>
#include <random>

#include "attention_settings.h"
#include "attnkit/attnkit.h"
#include "formats/layer_weights.h"
#include "formats/safetensors.h"
#include "formats/text.h"

namespace attnkit::cli {
namespace {

double real(std::int64_t count) { return static_cast<double>(count); }

std::string summary(const Tensor& tensor) {
  return text(tensor.view.dtype, " ", tensor.view.shape);
}

std::optional<View> view_of(const std::optional<Tensor>& tensor) {
  return tensor ? std::optional(tensor->view) : std::nullopt;
}

LinearWeights views_of(const Projection& projection) {
  return {projection.weight.view, view_of(projection.bias)};
}

void require_rank(const Tensor& tensor, std::string_view flag, int least, int most,
                  std::string_view axes) {
  const int rank = tensor.view.rank();
  if (rank < least || rank > most) refuse(flag, " is ", tensor.view.shape, "; it must be ", axes);
}

Dims without_last(const Dims& shape) { return std::span(shape.begin(), shape.end() - 1); }

Dims with_last(Dims shape, std::int64_t size) {
  shape[-1] = size;
  return shape;
}

// [heads, length, dim] and [length, dim] are a batch of one.
template <class Void>
BasicView<Void> with_rank(const BasicView<Void>& row_major, int rank) {
  Dims shape;
  while (shape.rank() + row_major.rank() < rank) shape.push_back(1);
  for (const std::int64_t size : row_major.shape) shape.push_back(size);
  return {row_major.data, row_major.dtype, shape};
}

class JobMaker {
 public:
  JobMaker(const Types& types, InputFiles& files)
      : input_type_(types.input),
        stored_type_(types.stored ? types.stored : types.input),
        files_(files) {}

  Job operator()(const SelfAttentionArguments& layer);
  Job operator()(const AttentionArguments& call);
  Job operator()(const GemmArguments& call);
  Job operator()(const LinearArguments& layer);
  Job operator()(const SoftmaxArguments& call);

 private:
  Tensor generate(std::optional<DType> type, const Dims& shape, double deviation = 1) {
    std::normal_distribution<float> normal(0, static_cast<float>(deviation));
    return tabulate(type.value_or(DType::f32), shape,
                    [&](std::int64_t /*index*/) { return normal(random_); });
  }

  // Its outputs are about as large as its inputs.
  Projection generate_projection(std::int64_t out, std::int64_t in) {
    const double deviation = 1 / std::sqrt(real(std::max<std::int64_t>(in, 1)));
    return {generate(stored_type_, {out, in}, deviation), generate(stored_type_, {out}, 0.1)};
  }

  std::optional<Tensor> read(const std::string& source, std::optional<DType> type) {
    if (source.empty()) return std::nullopt;
    return to_floats(files_.array(source), type);
  }

  Tensor operand(const std::string& source, std::optional<DType> type, const Dims& shape) {
    const std::optional<Tensor> tensor = read(source, type);
    return tensor ? *tensor : generate(type, shape);
  }

  std::optional<DType> input_type_;
  std::optional<DType> stored_type_;
  InputFiles& files_;
  std::mt19937 random_;  // its default seed: every run sees the same data
};

Job JobMaker::operator()(const SelfAttentionArguments& layer) {
  LayerWeights weights;
  std::int64_t hidden = layer.hidden;
  if (!layer.weights.empty()) {
    weights = find_layer(Safetensors(files_.map(layer.weights)), layer.prefix, stored_type_);
    hidden = weights[0].weight.view.shape[0];
  }
  const Tensor x = operand(layer.input, input_type_, {layer.batch, layer.seq, hidden});
  require_rank(x, "--input", 2, 3, "[batch, seq, hidden] or [seq, hidden]");
  if (layer.weights.empty()) {
    hidden = x.view.shape[-1];
    for (Projection& projection : weights) projection = generate_projection(hidden, hidden);
  }
  const std::int64_t heads = layer.heads;
  const std::int64_t seq = x.view.shape[-2];
  const std::int64_t batch = with_rank(x.view, 3).shape[0];
  const AttentionSettings settings(layer.flags, batch, files_);
  const DType weights_type = weights[0].weight.view.dtype;

  Job job{"self-attention",
          text("x ", summary(x), ", ", weights_type, " weights, ", counted(heads, "head"),
               settings.description()),
          {x.view.dtype, weights_type},
          x.view.shape};
  job.lse_shape = x.view.rank() == 3 ? Dims{batch, heads, seq} : Dims{heads, seq};
  job.prepare = [=](const Context& context) -> Call {
    const SelfAttention packed(
        context, {views_of(weights[0]), views_of(weights[1]), views_of(weights[2])}, heads);
    return [=](const Outputs& outputs, Precision precision) {
      packed(x.view, outputs.out.view, settings.options(precision, outputs.lse));
    };
  };
  job.flops = [=] {
    double pairs = 0;
    for (std::int64_t b = 0; b < batch; ++b) pairs += settings.visible_pairs(b, seq, seq);
    return (6 * real(batch * seq * hidden) + 4 * pairs) * real(hidden);
  };
  return job;
}

Job JobMaker::operator()(const AttentionArguments& call) {
  const auto q_starts = files_.integers("--q-starts", call.q_starts);
  const auto kv_starts =
      call.kv_starts.empty() ? q_starts : files_.integers("--kv-starts", call.kv_starts);
  const bool packed = !q_starts.empty();
  const std::int64_t kv_heads = call.kv_heads.value_or(call.heads);
  const Dims q_shape = packed
                           ? Dims{q_starts.back(), call.heads, call.dim}
                           : Dims{call.batch, call.heads, call.q_len.value_or(call.seq), call.dim};
  const Dims k_shape = packed
                           ? Dims{kv_starts.back(), kv_heads, call.dim}
                           : Dims{call.batch, kv_heads, call.kv_len.value_or(call.seq), call.dim};
  const Tensor q = operand(call.q, input_type_, q_shape);
  const Tensor k = operand(call.k, stored_type_, k_shape);
  const Tensor v = operand(call.v, stored_type_, with_last(k_shape, call.v_dim.value_or(call.dim)));
  if (packed) require_rank(q, "--q", 3, 3, "[tokens, heads, dim] with --q-starts");
  require_rank(q, "--q", 2, 4, "[batch, heads, q_len, dim], or its last two or three axes");
  const int rank = q.view.rank();
  require_rank(k, "--k", rank, rank, text("of as many axes as --q, which is ", q.view.shape));
  require_rank(v, "--v", rank, rank, text("of as many axes as --q, which is ", q.view.shape));
  const std::int64_t batch = packed ? std::ssize(q_starts) - 1 : with_rank(q.view, 4).shape[0];
  const AttentionSettings settings(call.flags, batch, files_);

  Job job{"attention",
          text("q ", summary(q), ", k ", summary(k), ", v ", summary(v),
               packed ? text(", ", counted(batch, "packed sequence")) : "", settings.description()),
          {q.view.dtype, k.view.dtype, v.view.dtype},
          with_last(q.view.shape, v.view.shape[-1])};
  job.lse_shape = without_last(q.view.shape);
  job.prepare = [=](const Context& context) -> Call {
    return [=](const Outputs& outputs, Precision precision) {
      AttentionOptions options = settings.options(precision, outputs.lse);
      if (packed) {
        return attention_varlen(context, q.view, k.view, v.view, q_starts, kv_starts,
                                outputs.out.view, options);
      }
      if (options.lse) options.lse = with_rank(*options.lse, 3);
      attention(context, with_rank(q.view, 4), with_rank(k.view, 4), with_rank(v.view, 4),
                with_rank(outputs.out.view, 4), options);
    };
  };
  job.flops = [=] {
    double pairs = 0;
    for (std::int64_t b = 0; b < batch; ++b) {
      pairs += settings.visible_pairs(b, packed ? q_starts[b + 1] - q_starts[b] : q.view.shape[-2],
                                      packed ? kv_starts[b + 1] - kv_starts[b] : k.view.shape[-2]);
    }
    const std::int64_t heads = (packed ? q.view : with_rank(q.view, 4)).shape[1];
    return 2 * pairs * real(heads) * real(q.view.shape[-1] + v.view.shape[-1]);
  };
  return job;
}

Job JobMaker::operator()(const GemmArguments& call) {
  const auto matrix = [&](std::string_view flag, const std::string& source,
                          std::optional<DType> type, std::int64_t rows, std::int64_t columns,
                          bool transposed) {
    if (transposed) std::swap(rows, columns);
    Tensor tensor =
        operand(source, type, call.batch ? Dims{*call.batch, rows, columns} : Dims{rows, columns});
    require_rank(tensor, flag, 2, kMaxRank, "a matrix, or a batch of them");
    if (transposed) tensor.view = tensor.view.transposed();
    return tensor;
  };
  const Tensor a = matrix("--a", call.a, input_type_, call.m, call.k, call.transpose_a);
  const Tensor b = matrix("--b", call.b, stored_type_, call.k, call.n, call.transpose_b);
  const std::optional<Tensor> bias = read(call.bias, input_type_);
  const std::optional<Tensor> c = read(call.c, input_type_);
  const Dims shape = gemm_shape(a.view, b.view);
  if (c && c->view.shape != shape) refuse("--c is ", c->view.shape, "; it must be ", shape);
  const float alpha = call.alpha;
  const float beta = c ? call.beta.value_or(1) : 0;

  Job job{"gemm",
          text("a ", summary(a), call.transpose_a ? " stored transposed" : "", ", b ", summary(b),
               call.transpose_b ? " stored transposed" : ""),
          {a.view.dtype, b.view.dtype},
          shape,
          c};
  job.prepare = [=](const Context& context) -> Call {
    return [=](const Outputs& outputs, Precision /*precision*/) {
      gemm(context, a.view, b.view, outputs.out.view, {alpha, beta, view_of(bias)});
    };
  };
  job.flops = [=] { return 2 * real(element_count(shape)) * real(a.view.shape[-1]); };
  return job;
}

Job JobMaker::operator()(const LinearArguments& layer) {
  const std::optional<Tensor> weight = read(layer.weight, stored_type_);
  Projection weights = weight ? Projection{*weight} : generate_projection(layer.out, layer.in);
  if (!layer.bias.empty()) weights.bias = read(layer.bias, stored_type_);
  require_rank(weights.weight, "--weight", 2, 2, "[out, in]");
  const Dims features = weights.weight.view.shape;
  const Tensor x = operand(layer.input, input_type_, {layer.rows, features[1]});
  require_rank(x, "--input", 1, kMaxRank, "[..., in]");

  Job job{"linear",
          text("x ", summary(x), ", weight ", summary(weights.weight)),
          {x.view.dtype, weights.weight.view.dtype},
          with_last(x.view.shape, features[0])};
  job.prepare = [=](const Context& context) -> Call {
    const Linear packed(context, views_of(weights));
    return
        [=](const Outputs& outputs, Precision /*precision*/) { packed(x.view, outputs.out.view); };
  };
  job.flops = [=] { return 2 * real(element_count(x.view.shape)) * real(features[0]); };
  return job;
}

Job JobMaker::operator()(const SoftmaxArguments& call) {
  const Tensor x = operand(call.input, input_type_, {call.rows, call.cols});
  const SoftmaxOptions options{call.axis, call.log};

  Job job{"softmax",
          text("x ", summary(x), ", axis ", call.axis, call.log ? ", log" : ""),
          {x.view.dtype},
          x.view.shape};
  job.prepare = [=](const Context& context) -> Call {
    return [=](const Outputs& outputs, Precision /*precision*/) {
      softmax(context, x.view, outputs.out.view, options);
    };
  };
  // A comparison, a subtraction, an exponential, an addition and a multiplication.
  job.flops = [=] { return 5 * real(element_count(x.view.shape)); };
  return job;
}

void fill(const MutableTensor& tensor, const std::optional<Tensor>& values) {
  for (std::int64_t i = 0, count = element_count(tensor.view.shape); i < count; ++i) {
    tensor.set(i, values ? element(values->view, i) : std::numeric_limits<float>::quiet_NaN());
  }
}

}  // namespace

Outputs Job::allocate(DType type, bool with_lse) const {
  Outputs outputs{{type, out_shape}, {}};
  if (with_lse) outputs.lse.emplace(DType::f32, lse_shape);
  reset(outputs);
  return outputs;
}

void Job::reset(const Outputs& outputs) const {
  fill(outputs.out, initial_out);
  if (outputs.lse) fill(*outputs.lse, std::nullopt);
}

Job make_job(const Operation& operation, const Types& types, InputFiles& files) {
  return std::visit(JobMaker(types, files), operation);
}

}  // namespace attnkit::cli
