// Calls every function of the C API from C, on inputs whose answers can be worked out by hand.
#include <attnkit/c_api.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == ATTNKIT_OK)
#define FAILS(call, status, words) \
  CHECK((call) == (status) && strstr(attnkit_last_error(), words) != nullptr)
#define HOLDS(actual, ...) \
  CHECK(close_to(actual, (float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float)))

#define COUNT(...) (sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))
#define LIST(...) ((attnkit_int64_list){(int64_t[]){__VA_ARGS__}, COUNT(__VA_ARGS__)})
#define IN(data, ...) \
  (&(attnkit_view){data, ATTNKIT_F32, COUNT(__VA_ARGS__), {__VA_ARGS__}, nullptr})
#define OUT(data, ...) \
  (&(attnkit_mutable_view){data, ATTNKIT_F32, COUNT(__VA_ARGS__), {__VA_ARGS__}, nullptr})
#define OPTIONS(...) (&(attnkit_attention_options){__VA_ARGS__})

static const float zeros[8] = {};
static const float ramp[8] = {0, 1, 2, 3, 4, 5, 6, 7};
static attnkit_context* context;
static float out[8];

static void check(bool condition, const char* text, int line) {
  if (condition) return;
  fprintf(stderr, "line %d: %s\nlast error: %s\n", line, text, attnkit_last_error());
  exit(1);
}

static bool close_to(const float* actual, const float* expected, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    if (!(fabsf(actual[i] - expected[i]) < 1e-5f)) return false;
  }
  return true;
}

static void test_machine() {
  const char* cpu;
  const attnkit_target_info* targets;
  size_t count;
  CHECK(strcmp(attnkit_version(), EXPECTED_VERSION) == 0);
  OK(attnkit_cpu_name(&cpu));
  CHECK(strlen(cpu) > 0);
  OK(attnkit_all_targets(&targets, &count));
  CHECK(count > 0 && targets[count - 1].usable);
  for (size_t i = 0; i < count; ++i) {
    const attnkit_context_options options = {.target = targets[i].name, .threads = 3};
    attnkit_context* forced = nullptr;
    attnkit_context_info info;
    if (!targets[i].usable) {
      FAILS(attnkit_context_create(&options, &forced), ATTNKIT_UNSUPPORTED, targets[i].name);
      CHECK(forced == nullptr && strlen(targets[i].reason) > 0);
      continue;
    }
    OK(attnkit_context_create(&options, &forced));
    OK(attnkit_context_describe(forced, &info));
    CHECK(!strcmp(info.target, targets[i].name) && !strcmp(info.backend, "highway"));
    CHECK(info.threads == 3);
    attnkit_context_destroy(forced);
  }
}

static void backwards(void* calls, size_t count, void (*task)(void*, size_t), void* argument) {
  ++*(int*)calls;
  while (count > 0) task(argument, --count);
}

static void test_parallel_for() {
  enum { kSide = 1024 };
  static float x[kSide * kSide];
  int calls = 0;
  const attnkit_context_options options = {.threads = 4, .parallel_for = backwards, .pool = &calls};
  attnkit_context* pooled;
  OK(attnkit_context_create(&options, &pooled));
  OK(attnkit_softmax(pooled, IN(x, kSide, kSide), -1, OUT(x, kSide, kSide)));
  CHECK(calls > 0);
  for (int i = 0; i < kSide * kSide; ++i) CHECK(x[i] == 1.0f / kSide);
  attnkit_context_destroy(pooled);
}

static void test_gemm_and_softmax() {
  const attnkit_view transposed = {ramp, ATTNKIT_F32, 2, {3, 2}, (int64_t[]){1, 3}};
  attnkit_mutable_view c = {.data = out};
  OK(attnkit_gemm_shape(IN(ramp, 2, 3), &transposed, &c));
  OK(attnkit_gemm(context, 1, IN(ramp, 2, 3), &transposed, 0, nullptr, &c));
  HOLDS(out, 5, 14, 14, 50);
  OK(attnkit_gemm(context, 2, IN(ramp, 2, 3), &transposed, -1, IN(ramp, 2), &c));
  HOLDS(out, 5, 15, 14, 51);

  OK(attnkit_softmax(context, IN(zeros, 2, 4), 0, OUT(out, 2, 4)));
  HOLDS(out, 0.5f, 0.5f);
  OK(attnkit_log_softmax(context, IN(zeros, 2, 4), -1, OUT(out, 2, 4)));
  HOLDS(out, -logf(4), -logf(4));

  uint16_t half;
  OK(attnkit_store_element(&half, ATTNKIT_BF16, 1.5f));
  CHECK(half == 0x3FC0);
  OK(attnkit_load_element(&half, ATTNKIT_F16, out));
  HOLDS(out, 1.9375f);
}

// One query of `q` on the keys and values 0, 1, 2 and 3. With q = 0 it is the mean of those seen.
static float attend(float q, const attnkit_attention_options* options) {
  const attnkit_view* keys = IN(ramp, 1, 1, 4, 1);
  OK(attnkit_attention(context, IN(&q, 1, 1, 1, 1), keys, keys, OUT(out, 1, 1, 1, 1), options));
  return out[0];
}

#define ATTENDS(q, expected, ...) HOLDS((float[]){attend(q, OPTIONS(__VA_ARGS__))}, expected)

static void test_attention_options() {
  const attnkit_view mask = {(char[]){1, 0, 0, 1}, ATTNKIT_BOOL, 1, {4}, nullptr};
  float lse;
  CHECK(attend(0, nullptr) == 1.5f);
  ATTENDS(5, 1.5f, .scale = &(float){0});
  ATTENDS(0, 0, .causal = 1, .align = ATTNKIT_TOP_LEFT);
  ATTENDS(0, 1.5f, .causal = 1, .align = ATTNKIT_BOTTOM_RIGHT);
  ATTENDS(0, 1, .causal = 1, .offsets = LIST(2));
  ATTENDS(0, 2, .window_left = &(int64_t){0}, .offsets = LIST(1));
  ATTENDS(0, 0.5f, .window_right = &(int64_t){0}, .offsets = LIST(1));
  ATTENDS(0, 0, .mask = &mask, .kv_lens = LIST(3));
  ATTENDS(1000, 6 / (3 + expf(-1)), .softcap = &(float){1});
  ATTENDS(0, 11 / 15.0f, .alibi_slopes = {&(float){logf(2)}, 1}, .align = ATTNKIT_TOP_LEFT);
  ATTENDS(0, 1.2f, .sinks = {zeros, 1}, .lse = OUT(&lse, 1, 1, 1));
  HOLDS(&lse, logf(5));
  CHECK(fabsf(attend(0, OPTIONS(.precision = ATTNKIT_FAST)) - 1.5f) < 2e-3f);
}

static void test_packed_paged_and_merged() {
  OK(attnkit_attention_varlen(context, IN(zeros, 2, 1, 1), IN(zeros, 8, 1, 1), IN(ramp, 8, 1, 1),
                              LIST(0, 1, 2), LIST(0, 3, 8), OUT(out, 2, 1, 1), nullptr));
  HOLDS(out, 1, 5);

  const attnkit_int32_list table = {(int32_t[]){3, 0}, 2};
  OK(attnkit_attention_paged(context, IN(zeros, 1, 1, 1), IN(zeros, 4, 1, 2, 1),
                             IN(ramp, 4, 1, 2, 1), table, LIST(0, 1), OUT(out, 1, 1, 1),
                             OPTIONS(.kv_lens = LIST(3))));
  HOLDS(out, 13 / 3.0f);

  enum { kShards = 24 };  // more than fit on the stack
  attnkit_view outputs[kShards];
  attnkit_view lses[kShards];
  for (int i = 0; i < kShards; ++i) {
    outputs[i] = *IN(ramp + i % 8, 1, 1);
    lses[i] = *IN(zeros, 1);
  }
  OK(attnkit_merge(context, kShards, outputs, lses, OUT(out, 1, 1), OUT(out + 1, 1)));
  HOLDS(out, 3.5f, logf(kShards));
}

static void test_layers() {
  int64_t first;
  int64_t second;
  attnkit_linear* linear;
  OK(attnkit_linear_create(context, (attnkit_linear_weights){IN(ramp, 2, 3), IN(ramp, 2)},
                           &linear));
  OK(attnkit_linear_describe(linear, &first, &second));
  CHECK(first == 3 && second == 2);
  OK(attnkit_linear_run(linear, IN(ramp, 1, 3), OUT(out, 1, 2)));
  HOLDS(out, 5, 15);
  attnkit_linear_destroy(linear);

  const attnkit_linear_weights none = {IN(zeros, 2, 2), nullptr};
  const attnkit_linear_weights value = {IN(ramp, 2, 2), nullptr};
  attnkit_self_attention* layer;
  OK(attnkit_self_attention_create(context, none, none, value, 1, &layer));
  OK(attnkit_self_attention_describe(layer, &first, &second));
  CHECK(first == 2 && second == 1);
  OK(attnkit_self_attention_run(layer, IN(ramp, 2, 2), OUT(out, 2, 2), OPTIONS(.causal = 1)));
  HOLDS(out, 1, 3, 2, 8);
  attnkit_self_attention_destroy(layer);
}

static void test_cache() {
  attnkit_kv_cache_options sizes = {.pages = 3, .page_size = 2, .kv_heads = 1, .dim = 1};
  attnkit_kv_cache* cache;
  int64_t a;
  int64_t b;
  int64_t number;
  OK(attnkit_kv_cache_create(context, &sizes, &cache));
  OK(attnkit_kv_cache_describe(cache, &sizes));
  CHECK(sizes.pages == 3 && sizes.page_size == 2 && sizes.v_dim == 1);
  OK(attnkit_kv_cache_add_sequence(cache, &a));
  OK(attnkit_kv_cache_append(cache, LIST(a), LIST(0, 4), IN(zeros, 4, 1, 1), IN(ramp, 4, 1, 1)));
  OK(attnkit_kv_cache_fork(cache, a, &b));
  OK(attnkit_kv_cache_truncate(cache, b, 2));
  FAILS(attnkit_kv_cache_append(cache, LIST(b), LIST(0, 3), IN(zeros, 3, 1, 1), IN(ramp, 3, 1, 1)),
        ATTNKIT_CACHE_FULL, "pages");
  OK(attnkit_kv_cache_length(cache, b, &number));
  CHECK(number == 2);
  OK(attnkit_kv_cache_attend(cache, LIST(a, b), LIST(0, 1, 2), IN(zeros, 2, 1, 1),
                             OUT(out, 2, 1, 1), nullptr));
  HOLDS(out, 1.5f, 0.5f);
  OK(attnkit_kv_cache_free_sequence(cache, a));
  OK(attnkit_kv_cache_free_pages(cache, &number));
  CHECK(number == 2);
  attnkit_kv_cache_destroy(cache);
}

static void test_errors() {
  const attnkit_view* x = IN(zeros, 1, 1, 1, 1);
  const attnkit_mutable_view* y = OUT(out, 1, 1, 1, 1);
  const attnkit_status invalid = ATTNKIT_INVALID_ARGUMENT;
  out[0] = 42;
  FAILS(attnkit_softmax(nullptr, x, 0, y), invalid, "context is null");
  FAILS(attnkit_softmax(context, nullptr, 0, y), invalid, "x is null");
  FAILS(attnkit_softmax(context, IN(zeros, 2), 0, y), invalid, "[2]");
  FAILS(attnkit_softmax(context, IN(zeros, -1), 0, y), invalid, "x: ");
  FAILS(attnkit_softmax(context, &(attnkit_view){.rank = 9}, 0, y), invalid, "rank of 9");
  FAILS(attnkit_softmax(context, &(attnkit_view){.dtype = 256}, 0, y), ATTNKIT_INVALID_TYPE, "256");
  FAILS(attnkit_attention(context, x, x, x, y, OPTIONS(.align = 3)), invalid, "align is 3");
  FAILS(attnkit_attention(context, x, x, x, y, OPTIONS(.precision = 2)), invalid, "precision is 2");
  FAILS(attnkit_attention(context, x, x, x, y, OPTIONS(.sinks = {nullptr, 1})), invalid, "sinks");
  FAILS(attnkit_attention(context, x, x, x, y, OPTIONS(.align = 1, .offsets = LIST(0))), invalid,
        "both");
  FAILS(attnkit_context_create(nullptr, nullptr), invalid, "context is null");
  CHECK(out[0] == 42);
  attnkit_context_destroy(nullptr);
}

int main() {
  CHECK(strcmp(attnkit_last_error(), "") == 0);
  test_machine();
  test_parallel_for();
  const attnkit_backend* backends[] = {attnkit_highway_backend(), attnkit_reference_backend()};
  for (int i = 0; i < 2; ++i) {
    attnkit_context_info info;
    OK(attnkit_context_create(&(attnkit_context_options){.backend = backends[i]}, &context));
    OK(attnkit_context_describe(context, &info));
    CHECK(strcmp(info.backend, i == 0 ? "highway" : "reference") == 0);
    test_gemm_and_softmax();
    test_attention_options();
    test_packed_paged_and_merged();
    test_layers();
    test_cache();
    test_errors();
    attnkit_context_destroy(context);
  }
  puts("ok");
  return 0;
}
