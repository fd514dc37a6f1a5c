// attnkit for C99 and for foreign-function interfaces. Each function does what its namesake in the
// C++ headers does, and those give the shapes.
//
// A zeroed options struct, or a null pointer to one, means the defaults. Within one, a null pointer
// or an empty list is an option that is not given. No argument is kept after a call returns, apart
// from a context's parallel-for.
#pragma once

// NOLINTBEGIN(performance-enum-size): this is C
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// A call that fails leaves its outputs untouched and every object usable.
typedef enum attnkit_status {
  ATTNKIT_OK = 0,
  ATTNKIT_INVALID_ARGUMENT = 1,
  ATTNKIT_INVALID_TYPE = 2,
  ATTNKIT_UNSUPPORTED = 3,
  ATTNKIT_OUT_OF_RESOURCES = 4,
  ATTNKIT_CACHE_FULL = 5,
  ATTNKIT_UNEXPECTED = 6  // any other exception, such as one from the caller's parallel-for
} attnkit_status;

// The message of this thread's latest failure, until its next one. Never null.
const char* attnkit_last_error(void);

// ---- Tensors and lists

enum { ATTNKIT_F32 = 0, ATTNKIT_BF16 = 1, ATTNKIT_F16 = 2, ATTNKIT_BOOL = 3 };
enum { ATTNKIT_MAX_RANK = 8 };

typedef struct attnkit_view {
  const void* data;
  int32_t dtype;
  int32_t rank;
  int64_t shape[ATTNKIT_MAX_RANK];
  const int64_t* strides;  // `rank` of them, in elements; null for row-major
} attnkit_view;

typedef struct attnkit_mutable_view {
  void* data;
  int32_t dtype;
  int32_t rank;
  int64_t shape[ATTNKIT_MAX_RANK];
  const int64_t* strides;
} attnkit_mutable_view;

typedef struct attnkit_int64_list {
  const int64_t* data;
  size_t count;
} attnkit_int64_list;

typedef struct attnkit_int32_list {
  const int32_t* data;
  size_t count;
} attnkit_int32_list;

typedef struct attnkit_float_list {
  const float* data;
  size_t count;
} attnkit_float_list;

// C has no half types: these convert one element.
attnkit_status attnkit_load_element(const void* element, int32_t dtype, float* value);
attnkit_status attnkit_store_element(void* element, int32_t dtype, float value);

// ---- The machine. These strings last as long as the program.

typedef struct attnkit_target_info {
  const char* name;
  const char* description;
  int32_t usable;
  const char* reason;  // why not, if it is not usable
} attnkit_target_info;

const char* attnkit_version(void);
attnkit_status attnkit_cpu_name(const char** name);
// Every target of this architecture, best first.
attnkit_status attnkit_all_targets(const attnkit_target_info** targets, size_t* count);

// ---- Contexts

typedef struct attnkit_backend attnkit_backend;
const attnkit_backend* attnkit_highway_backend(void);
const attnkit_backend* attnkit_reference_backend(void);
const attnkit_backend* attnkit_onednn_backend(void);  // only with attnkit::onednn linked

// Must call task(argument, i) once for each i in [0, count), in any order and on any threads, and
// return when all have returned.
typedef void (*attnkit_parallel_for)(void* pool, size_t count, void (*task)(void*, size_t),
                                     void* argument);

typedef struct attnkit_context_options {
  const attnkit_backend* backend;  // default: highway
  const char* target;
  int32_t threads;
  attnkit_parallel_for parallel_for;
  void* pool;  // passed to parallel_for
} attnkit_context_options;

// Layers and caches keep what they need of their context, so it may be destroyed before them. Every
// destroy function accepts null.
typedef struct attnkit_context attnkit_context;
attnkit_status attnkit_context_create(const attnkit_context_options* options,
                                      attnkit_context** context);
void attnkit_context_destroy(attnkit_context* context);

typedef struct attnkit_context_info {
  const char* backend;  // both strings last as long as the context
  const char* target;
  int32_t threads;
} attnkit_context_info;
attnkit_status attnkit_context_describe(const attnkit_context* context, attnkit_context_info* info);

// ---- GEMM and softmax

// out = alpha * a·b + beta * out + bias. `bias` may be null.
attnkit_status attnkit_gemm(const attnkit_context* context, float alpha, const attnkit_view* a,
                            const attnkit_view* b, float beta, const attnkit_view* bias,
                            const attnkit_mutable_view* out);
// Sets the rank and shape of `out`, and nothing else.
attnkit_status attnkit_gemm_shape(const attnkit_view* a, const attnkit_view* b,
                                  attnkit_mutable_view* out);

attnkit_status attnkit_softmax(const attnkit_context* context, const attnkit_view* x, int32_t axis,
                               const attnkit_mutable_view* out);
attnkit_status attnkit_log_softmax(const attnkit_context* context, const attnkit_view* x,
                                   int32_t axis, const attnkit_mutable_view* out);

// ---- Attention

enum { ATTNKIT_ALIGN_UNSET = 0, ATTNKIT_TOP_LEFT = 1, ATTNKIT_BOTTOM_RIGHT = 2 };
enum { ATTNKIT_EXACT = 0, ATTNKIT_FAST = 1 };

typedef struct attnkit_attention_options {
  const float* scale;
  int32_t causal;
  int32_t align;
  attnkit_int64_list offsets;  // in place of `align`: one, or one for each sequence
  const int64_t* window_left;
  const int64_t* window_right;
  const attnkit_view* mask;
  const float* softcap;
  attnkit_float_list alibi_slopes;
  attnkit_float_list sinks;
  attnkit_int64_list kv_lens;
  int32_t precision;
  const attnkit_mutable_view* lse;
} attnkit_attention_options;

attnkit_status attnkit_attention(const attnkit_context* context, const attnkit_view* q,
                                 const attnkit_view* k, const attnkit_view* v,
                                 const attnkit_mutable_view* out,
                                 const attnkit_attention_options* options);

attnkit_status attnkit_attention_varlen(const attnkit_context* context, const attnkit_view* q,
                                        const attnkit_view* k, const attnkit_view* v,
                                        attnkit_int64_list q_starts, attnkit_int64_list kv_starts,
                                        const attnkit_mutable_view* out,
                                        const attnkit_attention_options* options);

attnkit_status attnkit_attention_paged(const attnkit_context* context, const attnkit_view* q,
                                       const attnkit_view* k_pages, const attnkit_view* v_pages,
                                       attnkit_int32_list block_table, attnkit_int64_list q_starts,
                                       const attnkit_mutable_view* out,
                                       const attnkit_attention_options* options);

// `outputs` and `lses` are arrays of `shards` views. `lse` may be null.
attnkit_status attnkit_merge(const attnkit_context* context, size_t shards,
                             const attnkit_view* outputs, const attnkit_view* lses,
                             const attnkit_mutable_view* out, const attnkit_mutable_view* lse);

// ---- Layers

typedef struct attnkit_linear_weights {
  const attnkit_view* weight;
  const attnkit_view* bias;  // may be null
} attnkit_linear_weights;

typedef struct attnkit_linear attnkit_linear;
attnkit_status attnkit_linear_create(const attnkit_context* context, attnkit_linear_weights weights,
                                     attnkit_linear** layer);
void attnkit_linear_destroy(attnkit_linear* layer);
attnkit_status attnkit_linear_run(const attnkit_linear* layer, const attnkit_view* x,
                                  const attnkit_mutable_view* out);
attnkit_status attnkit_linear_describe(const attnkit_linear* layer, int64_t* in_features,
                                       int64_t* out_features);

typedef struct attnkit_self_attention attnkit_self_attention;
attnkit_status attnkit_self_attention_create(const attnkit_context* context,
                                             attnkit_linear_weights query,
                                             attnkit_linear_weights key,
                                             attnkit_linear_weights value, int64_t heads,
                                             attnkit_self_attention** layer);
void attnkit_self_attention_destroy(attnkit_self_attention* layer);
attnkit_status attnkit_self_attention_run(const attnkit_self_attention* layer,
                                          const attnkit_view* x, const attnkit_mutable_view* out,
                                          const attnkit_attention_options* options);
attnkit_status attnkit_self_attention_describe(const attnkit_self_attention* layer, int64_t* hidden,
                                               int64_t* heads);

// ---- The paged KV cache

typedef struct attnkit_kv_cache_options {
  int64_t pages;
  int64_t page_size;  // 0: the default
  int64_t kv_heads;
  int64_t dim;
  int64_t v_dim;  // 0: dim
  int32_t dtype;
} attnkit_kv_cache_options;

typedef struct attnkit_kv_cache attnkit_kv_cache;
attnkit_status attnkit_kv_cache_create(const attnkit_context* context,
                                       const attnkit_kv_cache_options* options,
                                       attnkit_kv_cache** cache);
void attnkit_kv_cache_destroy(attnkit_kv_cache* cache);
// Gives its options, with the defaults filled in.
attnkit_status attnkit_kv_cache_describe(const attnkit_kv_cache* cache,
                                         attnkit_kv_cache_options* options);
attnkit_status attnkit_kv_cache_free_pages(const attnkit_kv_cache* cache, int64_t* pages);

attnkit_status attnkit_kv_cache_add_sequence(attnkit_kv_cache* cache, int64_t* sequence);
attnkit_status attnkit_kv_cache_fork(attnkit_kv_cache* cache, int64_t sequence, int64_t* copy);
attnkit_status attnkit_kv_cache_truncate(attnkit_kv_cache* cache, int64_t sequence, int64_t length);
attnkit_status attnkit_kv_cache_free_sequence(attnkit_kv_cache* cache, int64_t sequence);
attnkit_status attnkit_kv_cache_length(const attnkit_kv_cache* cache, int64_t sequence,
                                       int64_t* length);

attnkit_status attnkit_kv_cache_append(attnkit_kv_cache* cache, attnkit_int64_list sequences,
                                       attnkit_int64_list starts, const attnkit_view* k,
                                       const attnkit_view* v);
attnkit_status attnkit_kv_cache_attend(const attnkit_kv_cache* cache, attnkit_int64_list sequences,
                                       attnkit_int64_list q_starts, const attnkit_view* q,
                                       const attnkit_mutable_view* out,
                                       const attnkit_attention_options* options);

#ifdef __cplusplus
}
#endif
// NOLINTEND(performance-enum-size)
