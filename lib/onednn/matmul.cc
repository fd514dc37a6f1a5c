#include <algorithm>
#include <bit>

#include "core/layout.h"
#include "onednn/operations.h"
#include "onednn/tensors.h"

namespace attnkit::onednn {
namespace {

dnnl::post_ops post_operations(const GemmProblem& problem, const MatmulExtras& extras) {
  dnnl::post_ops operations;
  if (extras.softcap != 0) {
    operations.append_eltwise(dnnl::algorithm::eltwise_linear, 1 / extras.softcap, 0);
    operations.append_eltwise(dnnl::algorithm::eltwise_tanh, 0, 0);
    operations.append_eltwise(dnnl::algorithm::eltwise_linear, extras.softcap, 0);
  }
  if (problem.beta != 0) operations.append_sum(problem.beta);
  return operations;
}

Primitive find_matmul(Runtime& runtime, const GemmProblem& problem, const MatmulExtras& extras) {
  Key key{Index{problem.alpha != 1}, std::bit_cast<std::int32_t>(problem.beta),
          std::bit_cast<std::int32_t>(extras.softcap), Index{problem.bias.has_value()},
          Index{extras.packed != nullptr}};
  for (const View& view : {problem.a, problem.b, View(problem.out)}) add_layout(key, view);

  return runtime.matmuls.find(key, [&] {
    dnnl::primitive_attr attributes = primitive_attributes();
    if (problem.alpha != 1) attributes.set_scales_mask(DNNL_ARG_WEIGHTS, 0);
    attributes.set_post_ops(post_operations(problem, extras));
    const dnnl::memory::desc a = describe(problem.a);
    dnnl::memory::desc b = describe(problem.b);
    if (extras.packed != nullptr) {
      b = {b.get_dims(), a.get_data_type(), dnnl::memory::format_tag::any};
    }
    const dnnl::memory::desc bias = problem.bias ? describe(*problem.bias) : dnnl::memory::desc();
    return Primitive(dnnl::matmul::primitive_desc(runtime.engine, a, b, bias, describe(problem.out),
                                                  attributes));
  });
}

dnnl::memory packed_as(Runtime& runtime, const View& weights, DType type,
                       const dnnl::memory::desc& layout, PackedWeights& packed) {
  const auto found = std::ranges::find(packed, layout, &dnnl::memory::get_desc);
  if (found != packed.end()) return *found;
  Scratch scratch(runtime);
  dnnl::memory from = runtime.memory_of(scratch.readable(weights, type));
  dnnl::memory to(layout, runtime.engine);
  dnnl::reorder(from, to).execute(runtime.stream, from, to);
  runtime.stream.wait();
  return packed.emplace_back(to);
}

void execute(Runtime& runtime, const Primitive& primitive, const GemmProblem& problem,
             const MatmulExtras& extras) {
  Arguments arguments{{DNNL_ARG_SRC, runtime.memory_of(problem.a)},
                      {DNNL_ARG_DST, runtime.memory_of(problem.out)}};
  arguments[DNNL_ARG_WEIGHTS] =
      extras.packed == nullptr ? runtime.memory_of(problem.b)
                               : packed_as(runtime, problem.b, problem.a.dtype,
                                           primitive.descriptor.weights_desc(), *extras.packed);
  if (problem.bias) arguments[DNNL_ARG_BIAS] = runtime.memory_of(*problem.bias);
  if (problem.alpha != 1) {
    arguments[DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS] = runtime.memory_of({&problem.alpha, {1}});
  }
  runtime.execute(primitive, std::move(arguments));
}

// The same problem with operands that oneDNN broadcasts itself.
GemmProblem with_compact_operands(GemmProblem problem) {
  const int batch_axes = problem.out.rank() - 2;
  if (problem.a.shape[-1] == 0) {  // an empty sum is one product of zeros
    problem.a.shape[-1] = problem.b.shape[-2] = 1;
    problem.a = zeros(problem.a.shape);
    problem.b = zeros(problem.b.shape);
  }
  problem.b = without_repeats(problem.b, batch_axes);
  for (int axis = 0; axis < batch_axes; ++axis) {
    if (problem.a.strides[axis] == 0 && problem.b.shape[axis] > 1) problem.a.shape[axis] = 1;
  }
  return problem;
}

}  // namespace

void matmul(Runtime& runtime, const GemmProblem& problem, const MatmulExtras& extras) {
  GemmProblem plain = with_compact_operands(problem);
  require_small({plain.a, plain.b, plain.out});
  Scratch scratch(runtime);
  const DType type = runtime.operand_type(plain.a.dtype, plain.b.dtype);
  const DType out_type = runtime.operand_type(type, plain.out.dtype);
  const auto stage_output = [&] {
    plain.out = plain.beta == 0 ? scratch.tensor(out_type, plain.out.shape)
                                : scratch.copy_of(plain.out, out_type);
  };

  plain.a = scratch.readable(plain.a, type);
  if (extras.packed == nullptr) plain.b = scratch.readable(plain.b, type);
  if (plain.out.dtype != out_type || !has_contiguous_rows(plain.out)) stage_output();
  if (plain.bias) {
    View bias = scratch.readable(*plain.bias, DType::f32);
    while (bias.rank() < plain.out.rank()) bias = with_axis(bias, 0);
    plain.bias = bias;
  }

  Primitive primitive = find_matmul(runtime, plain, extras);
  if (!is_optimized(primitive.descriptor)) {  // copies cost far less than the scalar code
    if (!is_row_major(plain.a)) plain.a = scratch.copy_of(plain.a, type);
    if (extras.packed == nullptr) plain.b = scratch.copy_of(plain.b, type);
    if (!is_row_major(plain.out)) stage_output();
    primitive = find_matmul(runtime, plain, extras);
  }
  execute(runtime, primitive, plain, extras);
  if (plain.out.data != problem.out.data) copy(plain.out, problem.out);
}

}  // namespace attnkit::onednn
