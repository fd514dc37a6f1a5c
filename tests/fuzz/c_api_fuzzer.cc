// Makes one call, or one object and some calls on it, on two backends. Braced lists fix the order
// in which arguments are drawn, so that an input means the same under every compiler.
#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>

#include "attnkit/c_api.h"
#include "c_arguments.h"
#include "fuzzer.h"

namespace {

struct Call {
  template <class... Parameters>
  Call(Arguments& in, attnkit_status (*function)(Parameters...),
       std::type_identity_t<Parameters>... arguments)
      : succeeded(in.succeeded(function(arguments...))) {}
  bool succeeded;
};

class Script {
 public:
  Script(Arguments& arguments, const attnkit_context* context)
      : in_(arguments), context_(context) {}

  void run() {
    constexpr std::array kScenes = {&Script::gemm,       &Script::softmax, &Script::attention,
                                    &Script::varlen,     &Script::paged,   &Script::merge,
                                    &Script::linear,     &Script::layer,   &Script::cache,
                                    &Script::new_context};
    (this->*kScenes[in_.below(kScenes.size())])();
  }

 private:
  const attnkit_context* context() { return in_.pointer(context_); }

  Sizes starts(std::int64_t longest) {
    Sizes offsets = {0};
    for (std::int64_t b = 0; b < batch_; ++b) {
      offsets.push_back(offsets.back() + (b == 0 ? longest : in_.below(longest + 1)));
    }
    return offsets;
  }

  Sizes lengths(std::int64_t longest) {
    Sizes values(batch_);
    for (std::int64_t& value : values) value = in_.below(longest + 1);
    return values;
  }

  attnkit_attention_options* options(const Sizes& lse, std::int64_t keys, bool kv_lens) {
    attnkit_attention_options& options = *in_.keep(attnkit_attention_options{});
    if (in_.flip()) options.scale = in_.keep(in_.real(0.5F));
    options.causal = in_.enumeration(2);
    options.align = in_.enumeration(3);
    if (options.align == ATTNKIT_ALIGN_UNSET) options.offsets = in_.list(lengths(keys));
    if (in_.flip()) options.window_left = in_.keep(in_.integer(in_.below(8)));
    if (in_.flip()) options.window_right = in_.keep(in_.integer(in_.below(8)));
    if (in_.flip()) {
      Sizes shape = {batch_, heads_, q_len_, keys};
      for (std::int64_t& size : shape) size = in_.flip() ? 1 : size;
      options.mask = in_.input(shape, in_.flip() ? ATTNKIT_BOOL : ATTNKIT_F16);
    }
    if (in_.flip()) options.softcap = in_.keep(in_.real(2));
    if (in_.flip()) options.alibi_slopes = in_.floats(heads_);
    if (in_.flip()) options.sinks = in_.floats(heads_);
    if (kv_lens) options.kv_lens = in_.list(lengths(keys));
    options.precision = in_.enumeration(2);
    if (in_.flip()) options.lse = in_.output(lse, ATTNKIT_F32);
    return in_.pointer(&options);
  }

  attnkit_linear_weights weights(std::int64_t out, std::int64_t in) {
    return {in_.input({out, in}), in_.flip() ? in_.input({out}) : nullptr};
  }

  void gemm() {
    const attnkit_view* a = in_.input({batch_, 1, q_len_, dim_});
    const attnkit_view* b = in_.input({heads_, dim_, kv_len_});
    Call{in_, attnkit_gemm_shape, a, b, in_.pointer(in_.keep(attnkit_mutable_view{}))};
    const attnkit_view* bias = in_.flip() ? in_.input({kv_len_}) : nullptr;
    const attnkit_mutable_view* out = in_.output({batch_, heads_, q_len_, kv_len_});
    Call{in_, attnkit_gemm, context(), in_.real(1), a, b, in_.real(0.5F), bias, out};
  }

  void softmax() {
    const Sizes shape = {batch_, q_len_, kv_len_};
    Call{in_,
         in_.flip() ? attnkit_softmax : attnkit_log_softmax,
         context(),
         in_.input(shape),
         in_.enumeration(6) - 3,
         in_.output(shape)};
  }

  void attention() {
    const Sizes rows = {batch_, heads_, q_len_};
    const attnkit_view* q = in_.input({batch_, heads_, q_len_, dim_});
    const attnkit_view* k = in_.input({batch_, kv_heads_, kv_len_, dim_});
    const attnkit_view* v = in_.input({batch_, kv_heads_, kv_len_, v_dim_});
    const attnkit_mutable_view* out = in_.output({batch_, heads_, q_len_, v_dim_});
    Call{in_, attnkit_attention, context(), q, k, v, out, options(rows, kv_len_, in_.flip())};
  }

  // What packed sequences have on the side of the queries.
  struct Queries {
    attnkit_int64_list starts;
    const attnkit_view* q;
    const attnkit_mutable_view* out;
    const attnkit_attention_options* options;
  };

  Queries queries(std::int64_t keys, bool kv_lens) {
    const Sizes offsets = starts(q_len_);
    const std::int64_t tokens = offsets.back();
    return {in_.list(offsets), in_.input({tokens, heads_, dim_}),
            in_.output({tokens, heads_, v_dim_}), options({tokens, heads_}, keys, kv_lens)};
  }

  void varlen() {
    const auto [q_starts, q, out, chosen] = queries(kv_len_, false);
    const Sizes kv_starts = starts(kv_len_);
    const attnkit_view* k = in_.input({kv_starts.back(), kv_heads_, dim_});
    const attnkit_view* v = in_.input({kv_starts.back(), kv_heads_, v_dim_});
    Call{in_,      attnkit_attention_varlen, context(), q,     k, v,
         q_starts, in_.list(kv_starts),      out,       chosen};
  }

  void paged() {
    const std::int64_t pages = in_.below(5);
    const std::int64_t page_size = in_.below(6);
    const std::int64_t width = in_.below(4);
    const auto [q_starts, q, out, chosen] = queries(width * page_size, true);
    Sizes table(batch_ * width);
    for (std::int64_t& page : table) page = in_.below(std::max<std::int64_t>(pages, 1));
    const attnkit_view* k = in_.input({pages, kv_heads_, page_size, dim_});
    const attnkit_view* v = in_.input({pages, kv_heads_, page_size, v_dim_});
    Call{in_, attnkit_attention_paged, context(), q, k, v, in_.pages(table), q_starts, out, chosen};
  }

  void merge() {
    std::vector<attnkit_view> outputs;
    std::vector<attnkit_view> lses;
    for (std::int64_t shard = 0; shard < kv_len_; ++shard) {
      const attnkit_view* output = in_.input({batch_, heads_, v_dim_});
      const attnkit_view* lse = in_.input({batch_, heads_}, ATTNKIT_F32);
      outputs.push_back(output != nullptr ? *output : attnkit_view{});
      lses.push_back(lse != nullptr ? *lse : attnkit_view{});
    }
    const attnkit_mutable_view* out = in_.output({batch_, heads_, v_dim_});
    Call{in_,
         attnkit_merge,
         context(),
         outputs.size(),
         in_.pointer(outputs.data()),
         in_.pointer(lses.data()),
         out,
         in_.output({batch_, heads_}, ATTNKIT_F32)};
  }

  void linear() {
    attnkit_linear* layer = nullptr;
    Call{in_, attnkit_linear_create, context(), weights(kv_len_, dim_), in_.pointer(&layer)};
    Call{in_, attnkit_linear_run, layer, in_.input({batch_, q_len_, dim_}),
         in_.output({batch_, q_len_, kv_len_})};
    attnkit_linear_destroy(layer);
  }

  void layer() {
    const std::int64_t hidden = heads_ * (dim_ / 3);
    const Sizes shape = {batch_, q_len_, hidden};
    attnkit_self_attention* layer = nullptr;
    Call{in_,
         attnkit_self_attention_create,
         context(),
         weights(hidden, hidden),
         weights(hidden, hidden),
         weights(hidden, hidden),
         in_.integer(heads_),
         in_.pointer(&layer)};
    Call{in_,
         attnkit_self_attention_run,
         layer,
         in_.input(shape),
         in_.output(shape),
         options({batch_, heads_, q_len_}, q_len_, in_.flip())};
    attnkit_self_attention_destroy(layer);
  }

  void cache() {
    const attnkit_kv_cache_options sizes{in_.integer(in_.below(12)), in_.integer(in_.below(5)),
                                         in_.integer(kv_heads_),     in_.integer(dim_),
                                         in_.integer(v_dim_),        in_.enumeration(3)};
    attnkit_kv_cache* cache = nullptr;
    Call{in_, attnkit_kv_cache_create, context(), in_.pointer(&sizes), in_.pointer(&cache)};
    std::array<std::int64_t, 4> known{};
    for (std::int64_t& id : known) Call{in_, attnkit_kv_cache_add_sequence, cache, &id};
    for (std::int64_t steps = in_.below(10); steps > 0; --steps) cache_step(cache, known);
    attnkit_kv_cache_destroy(cache);
  }

  void cache_step(attnkit_kv_cache* cache, std::array<std::int64_t, 4>& known) {
    std::ranges::rotate(known, known.begin() + in_.below(known.size()));
    const Sizes sequences(known.begin(), known.begin() + batch_);
    const std::int64_t one = in_.integer(known[0]);
    const std::int64_t step = in_.below(8);
    if (step == 0) {
      Call{in_, attnkit_kv_cache_fork, cache, one, in_.pointer(&known[1])};
    } else if (step == 1) {
      Call{in_, attnkit_kv_cache_truncate, cache, one, in_.integer(in_.below(8))};
    } else if (step == 2) {
      Call{in_, attnkit_kv_cache_free_sequence, cache, one};
    } else if (step <= 5) {
      const Sizes offsets = starts(5);
      Call{in_,
           attnkit_kv_cache_append,
           cache,
           in_.list(sequences),
           in_.list(offsets),
           in_.input({offsets.back(), kv_heads_, dim_}),
           in_.input({offsets.back(), kv_heads_, v_dim_})};
    } else {
      const auto [q_starts, q, out, chosen] = queries(kv_len_, false);
      Call{in_, attnkit_kv_cache_attend, cache, in_.list(sequences), q_starts, q, out, chosen};
    }
  }

  void new_context() {
    constexpr std::array<const char*, 4> kTargets = {nullptr, "", "sse2", "%s%n"};
    attnkit_context_options chosen{};
    chosen.target = kTargets[in_.below(kTargets.size())];
    chosen.threads = std::clamp<std::int64_t>(in_.integer(1), INT32_MIN, INT32_MAX);
    attnkit_context* made = nullptr;
    Call{in_, attnkit_context_create, &chosen, in_.pointer(&made)};
    Call{in_, attnkit_context_describe, made, in_.pointer(in_.keep(attnkit_context_info{}))};
    attnkit_context_destroy(made);
  }

  Arguments& in_;
  const attnkit_context* context_;
  std::int64_t batch_ = in_.below(4);
  std::int64_t kv_heads_ = 1 + in_.below(2);
  std::int64_t heads_ = kv_heads_ * (1 + in_.below(2));
  std::int64_t q_len_ = in_.below(19);
  std::int64_t kv_len_ = in_.below(19);
  std::int64_t dim_ = in_.below(11);
  std::int64_t v_dim_ = in_.below(11);
};

std::vector<float> play(std::span<const std::uint8_t> bytes, const attnkit_context* context) {
  Arguments arguments(bytes);
  Script(arguments, context).run();
  return arguments.results();
}

const attnkit_context* context_on(const attnkit_backend* backend) {
  attnkit_context_options options{};
  options.backend = backend;
  options.threads = 1;
  attnkit_context* context = nullptr;
  expect(attnkit_context_create(&options, &context) == ATTNKIT_OK, "a plain context can be made");
  return context;
}

}  // namespace

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const attnkit_context* highway = context_on(attnkit_highway_backend());
  static const attnkit_context* reference = context_on(attnkit_reference_backend());
  const auto close = [](float got, float wanted) {  // to within a few of bf16's steps
    return got == wanted || std::abs(got - wanted) <= 0.03F * (1 + std::abs(wanted));
  };
  expect(std::ranges::equal(play({data, size}, highway), play({data, size}, reference), close),
         "the backends agree");
  return 0;
}
