// The C API's layers and KV cache.
#include "attnkit/attnkit.h"
#include "attnkit/c_api.h"
#include "dispatch/c_api_support.h"

using namespace attnkit;
using namespace attnkit::c_api;

struct attnkit_linear : Linear {
  using Linear::Linear;
};

struct attnkit_self_attention : SelfAttention {
  using SelfAttention::SelfAttention;
};

struct attnkit_kv_cache : KVCache {
  using KVCache::KVCache;
};

namespace {

LinearWeights weights_of(const attnkit_linear_weights& weights, std::string_view name) {
  return {view_of(weights.weight, concat(name, ".weight").c_str()),
          optional_view_of(weights.bias, concat(name, ".bias").c_str())};
}

}  // namespace

attnkit_status attnkit_linear_create(const attnkit_context* context, attnkit_linear_weights weights,
                                     attnkit_linear** layer) {
  return give(layer, "layer", [&] {
    return new attnkit_linear(context_of(context), weights_of(weights, "weights"));
  });
}

void attnkit_linear_destroy(attnkit_linear* layer) { delete layer; }

attnkit_status attnkit_linear_run(const attnkit_linear* layer, const attnkit_view* x,
                                  const attnkit_mutable_view* out) {
  return guarded([&] { at(layer, "layer")(view_of(x, "x"), view_of(out, "out")); });
}

attnkit_status attnkit_linear_describe(const attnkit_linear* layer, int64_t* in_features,
                                       int64_t* out_features) {
  return give(in_features, "in_features", [&] {
    at(out_features, "out_features") = at(layer, "layer").out_features();
    return layer->in_features();
  });
}

attnkit_status attnkit_self_attention_create(const attnkit_context* context,
                                             attnkit_linear_weights query,
                                             attnkit_linear_weights key,
                                             attnkit_linear_weights value, int64_t heads,
                                             attnkit_self_attention** layer) {
  return give(layer, "layer", [&] {
    const SelfAttentionWeights weights{weights_of(query, "query"), weights_of(key, "key"),
                                       weights_of(value, "value")};
    return new attnkit_self_attention(context_of(context), weights, heads);
  });
}

void attnkit_self_attention_destroy(attnkit_self_attention* layer) { delete layer; }

attnkit_status attnkit_self_attention_run(const attnkit_self_attention* layer,
                                          const attnkit_view* x, const attnkit_mutable_view* out,
                                          const attnkit_attention_options* options) {
  return guarded(
      [&] { at(layer, "layer")(view_of(x, "x"), view_of(out, "out"), options_of(options)); });
}

attnkit_status attnkit_self_attention_describe(const attnkit_self_attention* layer, int64_t* hidden,
                                               int64_t* heads) {
  return give(hidden, "hidden", [&] {
    at(heads, "heads") = at(layer, "layer").heads();
    return layer->hidden();
  });
}

attnkit_status attnkit_kv_cache_create(const attnkit_context* context,
                                       const attnkit_kv_cache_options* options,
                                       attnkit_kv_cache** cache) {
  return give(cache, "cache", [&] {
    const attnkit_kv_cache_options& given = at(options, "options");
    KVCacheOptions sizes{.pages = given.pages,
                         .kv_heads = given.kv_heads,
                         .dim = given.dim,
                         .dtype = dtype_of(given.dtype, "the cache")};
    if (given.page_size != 0) sizes.page_size = given.page_size;
    if (given.v_dim != 0) sizes.v_dim = given.v_dim;
    return new attnkit_kv_cache(context_of(context), sizes);
  });
}

void attnkit_kv_cache_destroy(attnkit_kv_cache* cache) { delete cache; }

attnkit_status attnkit_kv_cache_describe(const attnkit_kv_cache* cache,
                                         attnkit_kv_cache_options* options) {
  return give(options, "options", [&]() -> attnkit_kv_cache_options {
    const auto& [pages, page_size, kv_heads, dim, v_dim, dtype] = at(cache, "cache").options();
    return {pages, page_size, kv_heads, dim, v_dim.value_or(dim), static_cast<int32_t>(dtype)};
  });
}

attnkit_status attnkit_kv_cache_free_pages(const attnkit_kv_cache* cache, int64_t* pages) {
  return give(pages, "pages", [&] { return at(cache, "cache").free_pages(); });
}

attnkit_status attnkit_kv_cache_add_sequence(attnkit_kv_cache* cache, int64_t* sequence) {
  return give(sequence, "sequence", [&] { return at(cache, "cache").add_sequence(); });
}

attnkit_status attnkit_kv_cache_fork(attnkit_kv_cache* cache, int64_t sequence, int64_t* copy) {
  return give(copy, "copy", [&] { return at(cache, "cache").fork(sequence); });
}

attnkit_status attnkit_kv_cache_truncate(attnkit_kv_cache* cache, int64_t sequence,
                                         int64_t length) {
  return guarded([&] { at(cache, "cache").truncate(sequence, length); });
}

attnkit_status attnkit_kv_cache_free_sequence(attnkit_kv_cache* cache, int64_t sequence) {
  return guarded([&] { at(cache, "cache").free(sequence); });
}

attnkit_status attnkit_kv_cache_length(const attnkit_kv_cache* cache, int64_t sequence,
                                       int64_t* length) {
  return give(length, "length", [&] { return at(cache, "cache").length(sequence); });
}

attnkit_status attnkit_kv_cache_append(attnkit_kv_cache* cache, attnkit_int64_list sequences,
                                       attnkit_int64_list starts, const attnkit_view* k,
                                       const attnkit_view* v) {
  return guarded([&] {
    at(cache, "cache")
        .append(span_of(sequences, "sequences"), span_of(starts, "starts"), view_of(k, "k"),
                view_of(v, "v"));
  });
}

attnkit_status attnkit_kv_cache_attend(const attnkit_kv_cache* cache, attnkit_int64_list sequences,
                                       attnkit_int64_list q_starts, const attnkit_view* q,
                                       const attnkit_mutable_view* out,
                                       const attnkit_attention_options* options) {
  return guarded([&] {
    at(cache, "cache")
        .attend(span_of(sequences, "sequences"), span_of(q_starts, "q_starts"), view_of(q, "q"),
                view_of(out, "out"), options_of(options));
  });
}
