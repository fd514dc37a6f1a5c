// The C API's contexts and stateless operations.
#include "attnkit/c_api.h"

#include <algorithm>
#include <array>
#include <functional>
#include <memory_resource>
#include <vector>

#include "attnkit/attnkit.h"
#include "core/backend_handle.h"
#include "dispatch/c_api_support.h"

using namespace attnkit;
using namespace attnkit::c_api;

namespace {

ContextOptions context_options_of(const attnkit_context_options& given) {
  ContextOptions options{.threads = given.threads};
  if (given.backend != nullptr) options.backend = given.backend->kind();
  if (given.target != nullptr) options.target = given.target;
  if (given.parallel_for != nullptr) {
    options.parallel_for = std::bind_front(given.parallel_for, given.pool);
  }
  return options;
}

std::vector<attnkit_target_info> describe_targets() {
  static const std::vector<TargetInfo> targets = all_targets();
  std::vector<attnkit_target_info> infos;
  infos.reserve(targets.size());
  for (const TargetInfo& target : targets) {
    infos.push_back({target.name.c_str(), target.description.c_str(), target.usable ? 1 : 0,
                     target.reason.c_str()});
  }
  return infos;
}

attnkit_status run_softmax(const attnkit_context* context, const attnkit_view* x,
                           const attnkit_mutable_view* out, const SoftmaxOptions& options) {
  return guarded(
      [&] { softmax(context_of(context), view_of(x, "x"), view_of(out, "out"), options); });
}

}  // namespace

attnkit_status attnkit_load_element(const void* element, int32_t dtype, float* value) {
  return give(value, "value", [&] {
    require(element != nullptr, "element is null");
    return load_element(element, dtype_of(dtype, "element"));
  });
}

attnkit_status attnkit_store_element(void* element, int32_t dtype, float value) {
  return guarded([&] {
    require(element != nullptr, "element is null");
    store_element(element, dtype_of(dtype, "element"), value);
  });
}

const char* attnkit_version() { return ATTNKIT_VERSION; }

attnkit_status attnkit_cpu_name(const char** name) {
  return give(name, "name", [] {
    static const std::string kept = cpu_name();
    return kept.c_str();
  });
}

attnkit_status attnkit_all_targets(const attnkit_target_info** targets, size_t* count) {
  return give(targets, "targets", [&] {
    static const std::vector<attnkit_target_info> infos = describe_targets();
    at(count, "count") = infos.size();
    return infos.data();
  });
}

const attnkit_backend* attnkit_highway_backend() {
  static constexpr attnkit_backend kHandle{highway_backend};
  return &kHandle;
}

const attnkit_backend* attnkit_reference_backend() {
  static constexpr attnkit_backend kHandle{reference_backend};
  return &kHandle;
}

attnkit_status attnkit_context_create(const attnkit_context_options* options,
                                      attnkit_context** context) {
  return give(context, "context", [&] {
    return new attnkit_context{
        Context(options == nullptr ? ContextOptions{} : context_options_of(*options))};
  });
}

void attnkit_context_destroy(attnkit_context* context) { delete context; }

attnkit_status attnkit_context_describe(const attnkit_context* context,
                                        attnkit_context_info* info) {
  return give(info, "info", [&]() -> attnkit_context_info {
    const attnkit_context& handle = at(context, "context");
    return {handle.backend.c_str(), handle.target.c_str(), handle.context.threads()};
  });
}

attnkit_status attnkit_gemm(const attnkit_context* context, float alpha, const attnkit_view* a,
                            const attnkit_view* b, float beta, const attnkit_view* bias,
                            const attnkit_mutable_view* out) {
  return guarded([&] {
    gemm(context_of(context), view_of(a, "a"), view_of(b, "b"), view_of(out, "out"),
         {alpha, beta, optional_view_of(bias, "bias")});
  });
}

attnkit_status attnkit_gemm_shape(const attnkit_view* a, const attnkit_view* b,
                                  attnkit_mutable_view* out) {
  return guarded([&] {
    const Dims shape = gemm_shape(view_of(a, "a"), view_of(b, "b"));
    at(out, "out").rank = shape.rank();
    std::ranges::copy(shape, out->shape);
  });
}

attnkit_status attnkit_softmax(const attnkit_context* context, const attnkit_view* x, int32_t axis,
                               const attnkit_mutable_view* out) {
  return run_softmax(context, x, out, {.axis = axis});
}

attnkit_status attnkit_log_softmax(const attnkit_context* context, const attnkit_view* x,
                                   int32_t axis, const attnkit_mutable_view* out) {
  return run_softmax(context, x, out, {.axis = axis, .log = true});
}

attnkit_status attnkit_attention(const attnkit_context* context, const attnkit_view* q,
                                 const attnkit_view* k, const attnkit_view* v,
                                 const attnkit_mutable_view* out,
                                 const attnkit_attention_options* options) {
  return guarded([&] {
    attention(context_of(context), view_of(q, "q"), view_of(k, "k"), view_of(v, "v"),
              view_of(out, "out"), options_of(options));
  });
}

attnkit_status attnkit_attention_varlen(const attnkit_context* context, const attnkit_view* q,
                                        const attnkit_view* k, const attnkit_view* v,
                                        attnkit_int64_list q_starts, attnkit_int64_list kv_starts,
                                        const attnkit_mutable_view* out,
                                        const attnkit_attention_options* options) {
  return guarded([&] {
    attention_varlen(context_of(context), view_of(q, "q"), view_of(k, "k"), view_of(v, "v"),
                     span_of(q_starts, "q_starts"), span_of(kv_starts, "kv_starts"),
                     view_of(out, "out"), options_of(options));
  });
}

attnkit_status attnkit_attention_paged(const attnkit_context* context, const attnkit_view* q,
                                       const attnkit_view* k_pages, const attnkit_view* v_pages,
                                       attnkit_int32_list block_table, attnkit_int64_list q_starts,
                                       const attnkit_mutable_view* out,
                                       const attnkit_attention_options* options) {
  return guarded([&] {
    const PagedKV kv{view_of(k_pages, "k_pages"), view_of(v_pages, "v_pages"),
                     span_of(block_table, "block_table")};
    attention_paged(context_of(context), view_of(q, "q"), kv, span_of(q_starts, "q_starts"),
                    view_of(out, "out"), options_of(options));
  });
}

attnkit_status attnkit_merge(const attnkit_context* context, size_t shards,
                             const attnkit_view* outputs, const attnkit_view* lses,
                             const attnkit_mutable_view* out, const attnkit_mutable_view* lse) {
  return guarded([&] {
    constexpr std::size_t kShardsOnStack = 16;
    alignas(View) std::array<std::byte, 2 * kShardsOnStack * sizeof(View)> stack;
    std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
    const auto views_of = [&](const attnkit_view* array, const char* name) {
      std::pmr::vector<View> views(shards, &memory);
      for (std::size_t i = 0; i < shards; ++i) views[i] = view_of(&at(array, name) + i, name);
      return views;
    };
    merge(context_of(context), views_of(outputs, "outputs"), views_of(lses, "lses"),
          view_of(out, "out"), optional_view_of(lse, "lse"));
  });
}
