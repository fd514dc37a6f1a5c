// NaN and inf: no effect where they are hidden, and never lost where they are not.
#include "support/attention_case.h"

namespace attnkit::test {
namespace {

// Runs `check` on decode and prefill shapes, in each type and precision.
void for_each_variant(Index kv_len, const std::function<void(AttentionCase)>& check) {
  Random random(kv_len);
  for (const DType type : kFloatTypes) {
    // bf16 decode has kernels of its own for heads of even size.
    for (const auto& [q_len, dim] :
         {std::pair<Index, Index>{3, 33}, {3, 34}, {35 + rounds(100), 33}}) {
      AttentionCase call =
          plain_attention(random, {.heads = 2, .q_len = q_len, .kv_len = kv_len, .dim = dim}, type);
      for (const Precision precision : {Precision::exact, Precision::fast}) {
        call.options.plain.precision = precision;
        INFO(call.describe());
        check({call.q.clone(), call.k.clone(), call.v.clone(), call.options});
      }
    }
  }
}

AttentionCase with_keys_set(AttentionCase call, Range keys, float value) {
  call.k = call.k.clone();
  call.v = call.v.clone();
  call.k.slice(2, keys.begin, keys.end).fill(value);
  call.v.slice(2, keys.begin, keys.end).fill(value);
  return call;
}

// What `keys` hold must not change one bit of `rows`, from which they are hidden.
void check_hidden(const AttentionCase& call, Range keys, Range rows) {
  INFO("hidden by", call.options.describe());
  for_each_context(kernel_subjects(), [&](const Context& context) {
    // An f32 output shows the last bits of the sums, which a half type would round away.
    for (const auto& [value, type] :
         {std::pair{kNaN, DType::f32}, {-kInf, call.q.dtype}, {6e4F, DType::f32}}) {
      CAPTURE(value);
      const AttentionResult clean = call.run(context, type);
      const AttentionResult dirty = with_keys_set(call, keys, value).run(context, type);
      CHECK_SAME_BITS(dirty.out.slice(2, rows.begin, rows.end),
                      clean.out.slice(2, rows.begin, rows.end));
      CHECK_SAME_BITS(dirty.lse.slice(2, rows.begin, rows.end),
                      clean.lse.slice(2, rows.begin, rows.end));
    }
  });
}

Tensor mask_hiding(Index kv_len, Range keys, DType type) {
  const bool boolean = type == DType::boolean;
  const Tensor mask = Tensor({kv_len}, type).fill(boolean ? 1 : 0);
  mask.slice(0, keys.begin, keys.end).fill(boolean ? 0 : -kInf);
  return mask;
}

TEST_CASE("attention: 3 keys in use and 61 of NaN equal 3 keys, however they are hidden") {
  Random random(1);
  const AttentionCase roomy =
      with_keys_set(plain_attention(random, {.heads = 2, .q_len = 3, .kv_len = 64}), {3, 64}, kNaN);
  for (const OwnedOptions& options :
       {OwnedOptions{.kv_lens = {3}}, OwnedOptions{.mask = mask_hiding(64, {3, 64}, DType::f32)},
        OwnedOptions{.mask = mask_hiding(64, {3, 64}, DType::boolean)},
        OwnedOptions{.plain = {.causal = true, .align = Align::top_left}}}) {
    const AttentionCase hidden = {roomy.q, roomy.k, roomy.v, options};
    const AttentionCase cut = {
        roomy.q, roomy.k.slice(2, 0, 3), roomy.v.slice(2, 0, 3), {.plain = options.plain}};
    INFO(hidden.describe());
    for_each_context(all_subjects(), [&](const Context& context) {
      CHECK_CLOSE(hidden.run(context).out, cut.run(reference()).out.values(), {.absolute = 2e-6});
    });
  }
}

TEST_CASE("attention: keys hidden from every row change no bit") {
  const Index kv_len = 140 + rounds(460);
  for_each_variant(kv_len, [&](AttentionCase call) {
    const Range rows = {0, call.q.shape[2]};
    call.options.kv_lens = {kv_len - 37};
    check_hidden(call, {kv_len - 37, kv_len}, rows);
    call.options.kv_lens = {};
    call.options.mask = mask_hiding(kv_len, {5, kv_len / 2}, DType::boolean);
    check_hidden(call, {5, kv_len / 2}, rows);
    call.options.plain.softcap = 3;
    call.options.mask = mask_hiding(kv_len, {70, 71}, call.q.dtype);
    check_hidden(call, {70, 71}, rows);
  });
}

TEST_CASE("attention: keys hidden from some rows change no bit of those rows") {
  const Index kv_len = 140 + rounds(460);
  for_each_variant(kv_len, [&](AttentionCase call) {
    const Index q_len = call.q.shape[2];
    const Index row = q_len / 2;
    const Index position = row + kv_len - q_len;
    call.options.plain.align = Align::bottom_right;
    call.options.plain.causal = true;
    check_hidden(call, {position + 1, kv_len}, {0, row + 1});
    call.options.plain.window.left = 50;
    check_hidden(call, {0, position - 50}, {row, q_len});
    call.options.plain.causal = false;
    call.options.plain.window = {};
    call.options.mask = Tensor({q_len, kv_len}, DType::boolean).fill(1);
    call.options.mask->slice(0, row, row + 1).slice(1, 9, 12).fill(0);
    check_hidden(call, {9, 12}, {row, row + 1});
  });
}

TEST_CASE("attention: a NaN that a row can see makes it NaN") {
  const Index kv_len = 40 + rounds(560);
  for_each_variant(kv_len, [&](const AttentionCase& clean) {
    const auto check_nan = [](const Tensor& part) {
      CHECK_EXACTLY(part, Values(element_count(part.shape), kNaN));
    };
    for_each_context(all_subjects(), [&](const Context& context) {
      AttentionCase call = clean;
      call.q = clean.q.clone().fill(kNaN);
      call.options.plain.softcap = 5;
      check_nan(call.run(context).out);

      for (const Index key : {Index{0}, kv_len - 1}) {
        call = clean;
        call.k = clean.k.clone();
        call.k.select(2, key).select(2, 32).fill(kNaN);
        const AttentionResult result = call.run(context);
        check_nan(result.out);
        check_nan(result.lse);
      }

      // The key's weight underflows to 0, but it is not hidden.
      call = clean;
      call.v = clean.v.clone();
      call.v.select(2, 7).select(2, 4).fill(kNaN);
      call.options.mask = Tensor({kv_len}).fill(0);
      call.options.mask->slice(0, 7, 8).fill(-1e9F);
      check_nan(call.run(context).out.select(3, 4));

      call = clean;
      call.options.mask = Tensor({kv_len}).fill(-kInf);
      call.options.mask->slice(0, 7, 8).fill(kNaN);
      check_nan(call.run(context).out);
    });
  });
}

TEST_CASE("attention: an infinite value at the last key stays infinite, in decode") {
  Random random(2);
  for (const DType type : kFloatTypes) {
    for (const Index kv_len : {2, 3, 5, 37}) {
      const AttentionCase call = plain_attention(random, {.kv_len = kv_len, .dim = 34}, type);
      call.v.select(2, kv_len - 1).fill(kInf);
      INFO(call.describe());
      for_each_context(kernel_subjects(), [&](const Context& context) {
        CHECK_EXACTLY(call.run(context).out, Values(34, kInf));
      });
    }
  }
}

TEST_CASE("attention: a NaN query changes no bit of the other rows") {
  for_each_variant(40 + rounds(260), [](const AttentionCase& clean) {
    AttentionCase call = clean;
    call.q = clean.q.clone();
    call.q.select(2, 0).fill(kNaN);
    for_each_context(kernel_subjects(), [&](const Context& context) {
      const Index q_len = call.q.shape[2];
      CHECK_SAME_BITS(call.run(context, DType::f32).out.slice(2, 1, q_len),
                      clean.run(context, DType::f32).out.slice(2, 1, q_len));
    });
  });
}

TEST_CASE("attention: a hidden value does not decide the sign of a zero") {
  for (const Index q_len : {1, 40}) {
    const Tensor q = Tensor({1, 1, q_len, 8}).fill(1);
    const Tensor k = Tensor({1, 1, 9, 8}).fill(1);
    const Tensor mask = Tensor(Dims{9}).fill(0);
    mask.slice(0, 4, 5).fill(-kInf);
    const auto with_hidden = [&](float value) {
      const Tensor v = Tensor(k.shape).fill(-0.0F);
      v.select(2, 4).fill(value);
      return AttentionCase{q, k, v, {.mask = mask}};
    };
    for_each_context(kernel_subjects(), [&](const Context& context) {
      CHECK_SAME_BITS(with_hidden(1).run(context).out, with_hidden(-1).run(context).out);
    });
  }
}

}  // namespace
}  // namespace attnkit::test
