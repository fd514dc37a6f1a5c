// attnkit._native. The package's _native.pyi gives the types of everything here.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "call.h"
#include "options.h"
#include "torch_threads.h"

namespace attnkit::python {
namespace {

using namespace nb::literals;
using OptionalContext = const std::optional<Context>&;
using enum Keywords::TakesContext;

void raise_in_python(const std::exception_ptr& failure, void* cache_full) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    PyObject* type = PyExc_ValueError;
    if (error.code() == ErrorCode::invalid_type) type = PyExc_TypeError;
    if (error.code() == ErrorCode::out_of_resources) type = PyExc_MemoryError;
    if (error.code() == ErrorCode::cache_full) type = static_cast<PyObject*>(cache_full);
    PyErr_SetString(type, error.what());
  }
}

// An output's shape is worked out before the library checks ranks, so these accept any.
std::int64_t last_size(const Dims& shape) { return shape.rank() > 0 ? shape[-1] : 0; }

Dims with_last_size(Dims shape, std::int64_t size) {
  if (shape.rank() > 0) shape[-1] = size;
  return shape;
}

Context make_context(std::optional<int> threads, const std::optional<std::string>& target,
                     const std::string& backend) {
  if (threads == 0) throw nb::value_error("threads is 0; it must be None or at least 1");
  for (const BackendKind& kind : {highway_backend(), reference_backend()}) {
    if (kind.name != backend) continue;
    return Context(
        {.backend = kind, .target = target.value_or(""), .threads = threads.value_or(0)});
  }
  throw Error(ErrorCode::unsupported,
              "the backend '" + backend + "' cannot run in Python; highway and reference can");
}

void bind_context(nb::module_& module) {
  module.attr("__version__") = version();
  module.def("cpu_name", cpu_name);
  module.def("targets", targets, "The names of the targets that this CPU can run, best first.");
  module.def("all_targets", all_targets, "Every target of this architecture, best first.");
  nb::class_<TargetInfo>(module, "TargetInfo")
      .def_ro("name", &TargetInfo::name)
      .def_ro("description", &TargetInfo::description)
      .def_ro("usable", &TargetInfo::usable)
      .def_ro("reason", &TargetInfo::reason);
  nb::class_<Context>(module, "Context", "Where a call runs: backend, CPU target and threads.")
      .def(nb::new_(&make_context), "threads"_a = nb::none(), "target"_a = nb::none(),
           "backend"_a = "highway")
      .def_prop_ro("threads", &Context::threads)
      .def_prop_ro("target", &Context::target)
      .def_prop_ro("backend", &Context::backend)
      .def("__repr__", [](const Context& context) {
        return nb::str("Context(threads={}, target={!r}, backend={!r})")
            .format(context.threads(), context.target(), context.backend());
      });
  module.def("context_on_torch_threads", [](std::uintptr_t torch_parallel_for, int threads) {
    return Context({.threads = threads, .parallel_for = torch_threads(torch_parallel_for)});
  });
  module.def("same_bytes", [](std::uintptr_t torch_parallel_for, const nb::int_& first,
                              const nb::int_& second, std::int64_t size) {
    return same_bytes(torch_parallel_for, PyLong_AsVoidPtr(first.ptr()),
                      PyLong_AsVoidPtr(second.ptr()), size);
  });
}

nb::object call_gemm(nb::handle a, nb::handle b, float alpha, float beta, nb::handle bias,
                     nb::handle out, OptionalContext chosen) {
  if (beta != 0 && out.is_none()) throw nb::value_error("beta scales out, but out is not given");
  Call call;
  const View left = call.input(a, "a");
  const View right = call.input(b, "b");
  const GemmOptions options{alpha, beta, call.optional_input(bias, "bias")};
  const MutableView result = call.output(out, gemm_shape(left, right));
  const Context context = call.context(chosen);
  return call.run([&] { gemm(context, left, right, result, options); });
}

nb::object call_softmax(nb::handle x, int axis, bool log, nb::handle out, OptionalContext chosen) {
  Call call;
  const View input = call.input(x, "x");
  const MutableView result = call.output(out, input.shape);
  const Context context = call.context(chosen);
  return call.run([&] { softmax(context, input, result, {axis, log}); });
}

// What attention's three forms share.
struct AttentionCall {
  AttentionCall(nb::handle queries, nb::handle keys, nb::handle values, const nb::kwargs& options,
                Layout layout = Layout::row_major)
      : call(layout),
        q(call.input(queries, "q")),
        k(call.input(keys, "k")),
        v(call.input(values, "v")),
        keywords(call, options, yes, with_last_size(q.shape, last_size(v.shape))),
        context(call.context(keywords.context())) {}

  Call call;
  View q, k, v;
  Keywords keywords;
  Context context;
};

template <Layout kLayout>
nb::object call_attention(nb::handle q, nb::handle k, nb::handle v, const nb::kwargs& options) {
  AttentionCall a(q, k, v, options, kLayout);
  return a.call.run(
      [&] { attention(a.context, a.q, a.k, a.v, a.keywords.out(), a.keywords.options()); });
}

nb::object call_varlen(nb::handle q, nb::handle k, nb::handle v, nb::handle q_starts,
                       nb::handle kv_starts, const nb::kwargs& options) {
  AttentionCall a(q, k, v, options);
  const auto queries = integers(q_starts, "q_starts");
  const auto keys = integers(kv_starts, "kv_starts");
  return a.call.run([&] {
    attention_varlen(a.context, a.q, a.k, a.v, queries, keys, a.keywords.out(),
                     a.keywords.options());
  });
}

nb::object call_paged(nb::handle q, nb::handle k, nb::handle v, nb::handle block_table,
                      nb::handle q_starts, const nb::kwargs& options) {
  AttentionCall a(q, k, v, options);
  const auto queries = integers(q_starts, "q_starts");
  const auto table = nb::cast<nb::ndarray<const std::int32_t, nb::c_contig>>(
      nb::module_::import_("attnkit._arrays").attr("block_table")(block_table, queries.size()));
  const PagedKV kv{a.k, a.v, {table.data(), table.size()}};
  return a.call.run([&] {
    attention_paged(a.context, a.q, kv, queries, a.keywords.out(), a.keywords.options());
  });
}

nb::object call_merge(const nb::iterable& outputs, const nb::iterable& lses, nb::handle out,
                      OptionalContext chosen) {
  Call call;
  std::vector<View> parts;
  std::vector<View> part_lses;
  for (const nb::handle part : outputs) parts.push_back(call.input(part, "an item of outputs"));
  for (const nb::handle lse : lses) part_lses.push_back(call.input(lse, "an item of lses"));
  if (parts.empty()) throw nb::value_error("outputs is empty; merge needs at least one");
  const MutableView result = call.output(out, parts.front().shape);
  const MutableView lse = call.lse_output(without_last_axis(parts.front().shape));
  const Context context = call.context(chosen);
  return call.run([&] { merge(context, parts, part_lses, result, lse); });
}

void bind_operations(nb::module_& module) {
  const auto out = "out"_a = nb::none();
  const auto context = "context"_a = nb::none();
  module.def("gemm", call_gemm, "a"_a, "b"_a, nb::kw_only(), "alpha"_a = 1, "beta"_a = 0,
             "bias"_a = nb::none(), out, context,
             "alpha * a @ b + beta * out + bias. Batch axes broadcast.");
  module.def("softmax", call_softmax, "x"_a, "axis"_a = -1, nb::kw_only(), "log"_a = false, out,
             context, "Softmax or log-softmax along an axis. out may be x.");
  module.def("attention", call_attention<Layout::row_major>, "q"_a, "k"_a, "v"_a, "options"_a,
             "Fused attention on [batch, heads, length, dim].\n\n"
             "Options: scale, causal, align, window, mask, softcap, alibi_slopes, sinks, kv_lens,\n"
             "precision, return_lse, out and context.");
  module.def("attention_like_q", call_attention<Layout::like_first_input>);
  module.def("attention_varlen", call_varlen, "q"_a, "k"_a, "v"_a, "q_starts"_a, "kv_starts"_a,
             "options"_a, "Attention on sequences packed as [tokens, heads, dim].");
  module.def("attention_paged", call_paged, "q"_a, "k"_a, "v"_a, "block_table"_a, "q_starts"_a,
             "options"_a,
             "Attention of packed queries on [pages, kv_heads, page_size, dim]. Needs kv_lens.");
  module.def("merge", call_merge, "outputs"_a, "lses"_a, nb::kw_only(), out, context,
             "Combines attention over disjoint shards of the keys into (out, lse).");
}

// A packed layer, and those of its weights that require a gradient.
template <class Layer>
struct Packed {
  template <class... Arguments>
  Packed(Call& call, OptionalContext chosen, const Arguments&... arguments)
      : differentiable(call.differentiable()) {
    const Context context = call.context(chosen);
    without_gil([&] { layer = std::make_unique<Layer>(context, arguments...); });
  }

  View input(Call& call, nb::handle x) const {
    const View view = call.input(x, "x");
    for (const nb::object& weight : differentiable) call.depend_on(weight);
    return view;
  }

  std::unique_ptr<Layer> layer;
  std::vector<nb::object> differentiable;
};

void bind_linear(nb::module_& module) {
  using Self = Packed<Linear>;
  const auto create = [](Self* self, nb::handle weight, nb::handle bias, OptionalContext chosen) {
    Call call;
    const LinearWeights weights{call.input(weight, "weight"), call.optional_input(bias, "bias")};
    new (self) Self(call, chosen, weights);
  };
  const auto apply = [](const Self& self, nb::handle x, nb::handle out) {
    Call call;
    const View input = self.input(call, x);
    const auto result = call.output(out, with_last_size(input.shape, self.layer->out_features()));
    return call.run([&] { (*self.layer)(input, result); });
  };
  nb::class_<Self>(module, "Linear", "x @ weight.T + bias, on a packed copy of the weights.")
      .def("__init__", create, "weight"_a, "bias"_a = nb::none(), nb::kw_only(),
           "context"_a = nb::none())
      .def("__call__", apply, "x"_a, nb::kw_only(), "out"_a = nb::none())
      .def_prop_ro("in_features", [](const Self& self) { return self.layer->in_features(); })
      .def_prop_ro("out_features", [](const Self& self) { return self.layer->out_features(); });
}

void bind_self_attention(nb::module_& module) {
  using Self = Packed<SelfAttention>;
  const auto create = [](Self* self, nb::handle query, nb::handle key, nb::handle value,
                         nb::handle query_bias, nb::handle key_bias, nb::handle value_bias,
                         std::int64_t heads, OptionalContext chosen) {
    Call call;
    const SelfAttentionWeights weights{
        {call.input(query, "the query weight"), call.optional_input(query_bias, "the query bias")},
        {call.input(key, "the key weight"), call.optional_input(key_bias, "the key bias")},
        {call.input(value, "the value weight"), call.optional_input(value_bias, "the value bias")}};
    new (self) Self(call, chosen, weights, heads);
  };
  const auto apply = [](const Self& self, nb::handle x, const nb::kwargs& options) {
    Call call;
    const View input = self.input(call, x);
    Dims lse_shape = with_last_size(without_last_axis(input.shape), self.layer->heads());
    lse_shape.push_back(last_size(without_last_axis(input.shape)));
    const Keywords keywords(call, options, no, input.shape, lse_shape);
    return call.run([&] { (*self.layer)(input, keywords.out(), keywords.options()); });
  };
  nb::class_<Self>(module, "SelfAttention")
      .def("__init__", create, "query"_a, "key"_a, "value"_a, "query_bias"_a = nb::none(),
           "key_bias"_a = nb::none(), "value_bias"_a = nb::none(), nb::kw_only(), "heads"_a = 1,
           "context"_a = nb::none())
      .def("__call__", apply, "x"_a, "options"_a)
      .def_prop_ro("hidden", [](const Self& self) { return self.layer->hidden(); })
      .def_prop_ro("heads", [](const Self& self) { return self.layer->heads(); });
}

void bind_kv_cache(nb::module_& module) {
  const auto create = [](KVCache* self, std::int64_t pages, std::int64_t kv_heads, std::int64_t dim,
                         std::int64_t page_size, std::optional<std::int64_t> v_dim, DType type,
                         const Context& context) {
    new (self) KVCache(context, {pages, page_size, kv_heads, dim, v_dim, type});
  };
  const auto append = [](KVCache& self, nb::handle sequences, nb::handle starts, nb::handle k,
                         nb::handle v) {
    Call call;
    const auto ids = integers(sequences, "sequences");
    const auto offsets = integers(starts, "starts");
    const View keys = call.input(k, "k");
    const View values = call.input(v, "v");
    call.run([&] { self.append(ids, offsets, keys, values); });
  };
  const auto attend = [](const KVCache& self, nb::handle sequences, nb::handle q_starts,
                         nb::handle q, const nb::kwargs& options) {
    Call call;
    const auto ids = integers(sequences, "sequences");
    const auto offsets = integers(q_starts, "q_starts");
    const View queries = call.input(q, "q");
    const std::int64_t v_dim = self.options().v_dim.value_or(0);
    const Keywords keywords(call, options, no, with_last_size(queries.shape, v_dim));
    return call.run(
        [&] { self.attend(ids, offsets, queries, keywords.out(), keywords.options()); });
  };
  nb::class_<KVCache>(module, "KVCache")
      .def("__init__", create)
      .def("add_sequence", &KVCache::add_sequence, "Returns the id of a new, empty sequence.")
      .def("fork", &KVCache::fork, "sequence"_a, "Returns a new sequence on the same pages.")
      .def("truncate", &KVCache::truncate, "sequence"_a, "length"_a)
      .def("free", &KVCache::free, "sequence"_a)
      .def("length", &KVCache::length, "sequence"_a)
      .def_prop_ro("free_pages", &KVCache::free_pages)
      .def("append", append, "sequences"_a, "starts"_a, "k"_a, "v"_a,
           "Gives sequences[i] the tokens starts[i]:starts[i + 1], or raises and changes nothing.")
      .def("attend", attend, "sequences"_a, "q_starts"_a, "q"_a, "options"_a,
           "Attention of each sequence's newest tokens, q[q_starts[i]:q_starts[i + 1]].");
}

void bind(nb::module_& module) {
  nb::set_leak_warnings(false);  // the default contexts live until exit
  PyObject* const cache_full = PyErr_NewExceptionWithDoc(
      "attnkit.CacheFullError", "KVCache.append found too few free pages, and changed nothing.",
      PyExc_RuntimeError, nullptr);
  module.attr("CacheFullError") = nb::handle(cache_full);
  nb::register_exception_translator(raise_in_python, cache_full);
  nb::enum_<DType>(module, "DType")
      .value("float32", DType::f32)
      .value("bfloat16", DType::bf16)
      .value("float16", DType::f16)
      .value("bool", DType::boolean);
  bind_context(module);
  bind_operations(module);
  bind_linear(module);
  bind_self_attention(module);
  bind_kv_cache(module);
}

}  // namespace
}  // namespace attnkit::python

NB_MODULE(_native, module) { attnkit::python::bind(module); }
