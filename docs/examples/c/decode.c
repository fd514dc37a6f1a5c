// Decodes three tokens, one at a time, against a paged bf16 KV cache.
#include <attnkit/c_api.h>
#include <stdio.h>
#include <stdlib.h>

static void check(attnkit_status status) {
  if (status == ATTNKIT_OK) return;
  fprintf(stderr, "%s\n", attnkit_last_error());
  exit(1);
}

int main() {
  attnkit_context* context;
  check(attnkit_context_create(nullptr, &context));

  const attnkit_kv_cache_options sizes = {
      .pages = 8, .kv_heads = 1, .dim = 2, .dtype = ATTNKIT_BF16};
  attnkit_kv_cache* cache;
  check(attnkit_kv_cache_create(context, &sizes, &cache));
  int64_t sequence;
  check(attnkit_kv_cache_add_sequence(cache, &sequence));

  const float tokens[3][2] = {{1, 0}, {0, 1}, {1, 1}};
  const attnkit_int64_list sequences = {&sequence, 1};
  const attnkit_int64_list starts = {(int64_t[]){0, 1}, 2};  // one token of one sequence
  for (int step = 0; step < 3; ++step) {
    // [tokens, heads, dim]. Here each token is its own query, key and value.
    const attnkit_view token = {tokens[step], ATTNKIT_F32, 3, {1, 1, 2}, nullptr};
    float result[2];
    const attnkit_mutable_view out = {result, ATTNKIT_F32, 3, {1, 1, 2}, nullptr};
    const attnkit_attention_options options = {.scale = &(float){1}};
    check(attnkit_kv_cache_append(cache, sequences, starts, &token, &token));
    check(attnkit_kv_cache_attend(cache, sequences, starts, &token, &out, &options));
    printf("%.4f %.4f\n", result[0], result[1]);
  }

  attnkit_kv_cache_destroy(cache);
  attnkit_context_destroy(context);
  return 0;
}
