#include "attnkit/attention.h"

#include "core/backend.h"
#include "core/layout.h"
#include "dispatch/attention_options.h"
#include "dispatch/checks.h"

namespace attnkit {
namespace {

// [tokens, heads, ...] as [batch, heads, tokens, ...].
template <class Void>
BasicView<Void> unpacked(const BasicView<Void>& view, Index batch) {
  return with_axis(tidy(view).transposed(0, 1), 0, batch);
}

// In every layout the heads are axis 1 and the head size is the last.
void check_heads(const View& q, const View& k, const View& v) {
  require(without_last_axis(k.shape) == without_last_axis(v.shape), "k has shape ", k.shape,
          " and v has shape ", v.shape, ", but only their last axes may differ");
  require(q.shape[-1] == k.shape[-1], "q has a head size of ", q.shape[-1], " and k has ",
          k.shape[-1], ", but they must be equal");
  const Index heads = q.shape[1];
  const Index kv_heads = k.shape[1];
  require(heads == 0 || (kv_heads > 0 && heads % kv_heads == 0), "q has ", heads,
          " heads and k has ", kv_heads, " heads, but q's must be a multiple of k's");
}

void check_result(const MutableView& out, const View& q, const View& v) {
  Dims shape = q.shape;
  shape[-1] = v.shape[-1];
  check_output("out", out, shape);
}

void check_block_table(const AttentionProblem& problem) {
  for (Index b = 0; b < problem.batch(); ++b) {
    const Index pages = ceil_div(problem.kv_lens[b], problem.k.shape[2]);
    for (Index i = 0; i < pages; ++i) {
      const Index page = problem.block_table[b * problem.table_width + i];
      require(0 <= page && page < problem.k.shape[0], "block_table[", b, ", ", i, "] is ", page,
              " but must name one of the ", problem.k.shape[0], " pages");
    }
  }
}

// What the two packed forms share, once `problem` has its keys.
void attend_packed(const Context& context, const View& q, std::span<const Index> q_starts,
                   const MutableView& out, const AttentionOptions& options,
                   AttentionProblem& problem) {
  const Index batch = std::ssize(q_starts) - 1;
  check_result(out, q, problem.v);
  problem.q = unpacked(q, batch);
  problem.q_starts = q_starts;
  problem.out = unpacked(out, batch);
  apply_options(options, problem);
  if (problem.paged()) check_block_table(problem);
  check_outputs(out, options.lse, without_last_axis(out.shape), problem);
  if (options.lse) problem.lse = unpacked(*options.lse, batch);
  if (writes_anything(problem)) backend_of(context).attention(problem);
}

}  // namespace

void attention(const Context& context, const View& q, const View& k, const View& v,
               const MutableView& out, const AttentionOptions& options) {
  reporting_allocation_failure([&] {
    check_floats("q", q, "batch, heads, q_len, dim");
    check_floats("k", k, "batch, kv_heads, kv_len, dim");
    check_floats("v", v, "batch, kv_heads, kv_len, v_dim");
    require(q.shape[0] == k.shape[0], "q has a batch of ", q.shape[0], " and k has ", k.shape[0],
            ", but they must be equal");
    check_heads(q, k, v);
    check_result(out, q, v);
    AttentionProblem problem{.q = tidy(q), .k = tidy(k), .v = tidy(v), .out = tidy(out)};
    apply_options(options, problem);
    check_outputs(out, options.lse, without_last_axis(out.shape), problem);
    problem.lse = tidy(options.lse);
    if (writes_anything(problem)) backend_of(context).attention(problem);
  });
}

void attention_varlen(const Context& context, const View& q, const View& k, const View& v,
                      std::span<const std::int64_t> q_starts,
                      std::span<const std::int64_t> kv_starts, const MutableView& out,
                      const AttentionOptions& options) {
  reporting_allocation_failure([&] {
    check_floats("q", q, "tokens, heads, dim");
    check_floats("k", k, "tokens, kv_heads, dim");
    check_floats("v", v, "tokens, kv_heads, v_dim");
    check_heads(q, k, v);
    check_starts("q_starts", q_starts, q.shape[0]);
    check_starts("kv_starts", kv_starts, k.shape[0]);
    require(q_starts.size() == kv_starts.size(), "q_starts has ", q_starts.size(),
            " offsets and kv_starts has ", kv_starts.size(), ", but each needs batch + 1");
    const Index batch = std::ssize(q_starts) - 1;
    AttentionProblem problem{
        .k = unpacked(k, batch), .v = unpacked(v, batch), .kv_starts = kv_starts};
    attend_packed(context, q, q_starts, out, options, problem);
  });
}

void attention_paged(const Context& context, const View& q, const PagedKV& kv,
                     std::span<const std::int64_t> q_starts, const MutableView& out,
                     const AttentionOptions& options) {
  reporting_allocation_failure([&] {
    check_floats("q", q, "tokens, heads, dim");
    check_floats("k", kv.k, "pages, kv_heads, page_size, dim");
    check_floats("v", kv.v, "pages, kv_heads, page_size, v_dim");
    check_heads(q, kv.k, kv.v);
    require(kv.k.shape[2] > 0, "k has a page size of 0 but it must be at least 1");
    check_starts("q_starts", q_starts, q.shape[0]);
    const Index batch = std::ssize(q_starts) - 1;
    require(std::ssize(options.kv_lens) == batch, "kv_lens has ", options.kv_lens.size(),
            " values but paged attention needs ", batch, ", one for each sequence");
    const Index width = batch > 0 ? std::ssize(kv.block_table) / batch : 0;
    require(width * batch == std::ssize(kv.block_table), "block_table has ", kv.block_table.size(),
            " entries but needs the same number for each of the ", batch, " sequences");
    AttentionProblem problem{
        .k = tidy(kv.k), .v = tidy(kv.v), .block_table = kv.block_table, .table_width = width};
    if (width == 0) {  // no pages in use: the same as no keys
      problem.k = tidy(sliced(problem.k, 2, {}));
      problem.v = tidy(sliced(problem.v, 2, {}));
      problem.k.shape[0] = problem.v.shape[0] = batch;
    }
    attend_packed(context, q, q_starts, out, options, problem);
  });
}

void merge(const Context& context, std::span<const View> outputs, std::span<const View> lses,
           const MutableView& out, const std::optional<MutableView>& lse) {
  reporting_allocation_failure([&] {
    require(!outputs.empty(), "outputs is empty but needs at least one shard");
    require(outputs.size() == lses.size(), "outputs has ", outputs.size(), " shards and lses has ",
            lses.size(), ", but they must be equal");
    const Dims& shape = outputs.front().shape;
    require(shape.rank() > 0, "outputs[0] has shape [] but must be [..., v_dim]");
    const Dims lse_shape = without_last_axis(shape);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      check_floats("a shard of outputs", outputs[i]);
      check_shape("a shard of outputs", outputs[i], shape);
      check_lse_type("a shard of lses", lses[i]);
      check_floats("a shard of lses", lses[i]);
      check_shape("a shard of lses", lses[i], lse_shape);
    }
    const auto check_result_of_merge = [&](std::string_view name, const MutableView& result,
                                           const Dims& needed) {
      check_output(name, result, needed);
      for (const View& shard : outputs) check_apart(name, result, "a shard of outputs", shard);
      for (const View& shard : lses) check_apart(name, result, "a shard of lses", shard);
    };
    check_result_of_merge("out", out, shape);
    if (lse) {
      check_lse_type("lse", *lse);
      check_result_of_merge("lse", *lse, lse_shape);
      check_apart("lse", *lse, "out", out);
    }
    if (element_count(lse ? lse_shape : shape) == 0) return;
    backend_of(context).merge({outputs, lses, tidy(out), tidy(lse)});
  });
}

}  // namespace attnkit
