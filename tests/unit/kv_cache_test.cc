#include <map>
#include <stdexcept>

#include "support/attention_case.h"

namespace attnkit::test {
namespace {

using Id = KVCache::SequenceId;

// Drives a cache at random beside a model that keeps each sequence's tokens in plain vectors.
class CacheTrial {
 public:
  CacheTrial(const Subject& subject, Random& random)
      : random_(random),
        options_{.pages = random.between(4, 40),
                 .page_size = random.pick({1, 3, 16, 50}),
                 .kv_heads = random.between(1, 2),
                 .dim = random.size(40),
                 .v_dim = random.size(40),
                 .dtype = random.float_type()},
        cache_(subject.context(), options_) {}

  void step() {
    const Index action = model_.empty() ? 0 : random_.between(0, 9);
    if (action == 0) {
      CHECK(model_.emplace(cache_.add_sequence(), Tokens{}).second);
    } else if (action == 1) {
      const Id parent = some_sequences().front();
      const Index free_before = cache_.free_pages();
      CHECK(model_.emplace(cache_.fork(parent), model_.at(parent)).second);
      CHECK(cache_.free_pages() == free_before);
    } else if (action == 2) {
      truncate(some_sequences().front());
    } else if (action == 3) {
      const Id id = some_sequences().front();
      cache_.free(id);
      model_.erase(id);
    } else {
      append(some_sequences());
    }
    for (const auto& [id, tokens] : model_) CHECK(cache_.length(id) == tokens.length);
    if (!model_.empty()) attend(some_sequences());
  }

  void free_everything() {
    for (const auto& entry : model_) cache_.free(entry.first);
    CHECK(cache_.free_pages() == options_.pages);
  }

 private:
  struct Tokens {
    Index length = 0;
    Values k;
    Values v;
  };

  Dims k_shape(Index tokens) const { return {tokens, options_.kv_heads, options_.dim}; }
  Dims v_shape(Index tokens) const { return {tokens, options_.kv_heads, options_.v_dim.value()}; }

  std::vector<Id> some_sequences() {
    std::vector<Id> ids;
    for (const Index i : random_.permutation(std::ssize(model_))) {
      if (ids.empty() || random_.chance(50)) ids.push_back(std::next(model_.begin(), i)->first);
    }
    return ids;
  }

  void truncate(Id id) {
    Tokens& tokens = model_.at(id);
    tokens.length = random_.between(0, tokens.length);
    tokens.k.resize(element_count(k_shape(tokens.length)));
    tokens.v.resize(element_count(v_shape(tokens.length)));
    cache_.truncate(id, tokens.length);
  }

  void append(const std::vector<Id>& ids) {
    const Indices lengths =
        random_lengths(random_, std::ssize(ids), random_.size(3 * options_.page_size));
    const Indices starts = starts_of(lengths);
    const Tensor k = random_.input(k_shape(starts.back()), random_.float_type());
    const Tensor v = random_.input(v_shape(starts.back()), random_.float_type());
    const Index free_before = cache_.free_pages();
    try {
      cache_.append(ids, starts, k, v);
    } catch (const Error& error) {
      CHECK(error.code() == ErrorCode::cache_full);
      CHECK(cache_.free_pages() == free_before);
      Index most_needed = 0;  // with a copy of each sequence's last page
      for (const Index length : lengths) most_needed += ceil_div(length, options_.page_size) + 1;
      CHECK(most_needed > free_before);
      return;
    }
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const auto extend = [&](Values& stored, const Tensor& given) {
        const Values added =
            given.slice(0, starts[i], starts[i + 1]).contiguous(options_.dtype).values();
        stored.append_range(added);
      };
      Tokens& tokens = model_.at(ids[i]);
      tokens.length += lengths[i];
      extend(tokens.k, k);
      extend(tokens.v, v);
    }
  }

  void attend(const std::vector<Id>& ids) {
    const Indices starts =
        starts_of(random_lengths(random_, std::ssize(ids), random_.pick({1, 1, 20})));
    const Index heads = options_.kv_heads * random_.between(1, 3);
    const Tensor q = random_.input({starts.back(), heads, options_.dim}, DType::f32);
    const Tensor out({starts.back(), heads, options_.v_dim.value()});
    const bool causal = random_.chance(70);
    cache_.attend(ids, starts, q, out, {.causal = causal});
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const Tokens& tokens = model_.at(ids[i]);
      const AttentionCase alone = {
          unpacked(q, starts[i], starts[i + 1]),
          unpacked(Tensor::of(k_shape(tokens.length), tokens.k), 0, tokens.length),
          unpacked(Tensor::of(v_shape(tokens.length), tokens.v), 0, tokens.length),
          {.plain = {.causal = causal, .align = Align::bottom_right}}};
      CHECK_CLOSE(unpacked(out, starts[i], starts[i + 1]), alone.run(reference()).out.values(),
                  attention_tolerance({DType::f32}, Precision::exact));
    }
  }

  Random& random_;
  KVCacheOptions options_;
  KVCache cache_;
  std::map<Id, Tokens> model_;
};

TEST_CASE("KVCache: random histories match a model without pages") {
  for (const Subject& subject : all_subjects()) {
    CAPTURE(subject.name);
    for_each_seed(15, [&](Random& random) {
      CacheTrial trial(subject, random);
      for (int step = 0; step < 40; ++step) trial.step();
      trial.free_everything();
    });
  }
}

// Enough tokens for several threads, whose shares begin inside pages and inside sequences.
struct LargeAppend {
  static constexpr KVCacheOptions kOptions = {
      .pages = 100, .page_size = 16, .kv_heads = 4, .dim = 96, .dtype = DType::f16};

  Tensor attend(const KVCache& cache) const {
    Tensor out(q.shape);
    cache.attend(ids, Indices{0, 1, 2, 3, 4}, q, out);
    return out;
  }
  KVCache with_three_tokens_each(const Context& context) const {
    KVCache cache(context, kOptions);
    for (const Id id : ids) CHECK(cache.add_sequence() == id);
    cache.append(ids, Indices{0, 3, 6, 9, 12}, v.slice(0, 0, 12), k.slice(0, 0, 12));
    return cache;
  }

  Random random{1};
  std::array<Id, 4> ids = {0, 1, 2, 3};
  Indices starts = {0, 700, 700, 701, 1203};
  Tensor q = random.normals({4, 4, 96});
  Tensor k = random.normals({1203, 4, 96});
  Tensor v = random.normals({1203, 4, 96}).contiguous(DType::f16);
};

TEST_CASE_FIXTURE(LargeAppend, "KVCache: threads store the same tokens as one does") {
  for (const Subject& subject : kernel_subjects()) {
    CAPTURE(subject.name);
    const auto result_with = [&](const Context& context) {
      KVCache cache = with_three_tokens_each(context);
      cache.append(ids, starts, k, v);
      return attend(cache);
    };
    const Tensor expected = result_with(subject.context(1));
    CHECK_SAME_BITS(result_with(subject.context(2)), expected);
    CHECK_SAME_BITS(result_with(subject.serial_context(7)), expected);
  }
}

TEST_CASE_FIXTURE(LargeAppend, "KVCache: an append whose threads fail changes no sequence") {
  const auto failing = [](std::size_t, void (*)(void*, std::size_t), void*) {
    throw std::runtime_error("no threads");
  };
  KVCache cache = with_three_tokens_each(Context({.threads = 2, .parallel_for = failing}));
  const Tensor before = attend(cache);
  const Index free_before = cache.free_pages();
  CHECK_THROWS_WITH(cache.append(ids, starts, k, v), "no threads");
  for (const Id id : ids) CHECK(cache.length(id) == 3);
  CHECK(cache.free_pages() == free_before);
  CHECK_SAME_BITS(attend(cache), before);
}

// Three pages of two one-element tokens. With a zero query, attention gives the mean of the values.
struct SmallCache {
  void append(const std::vector<Id>& ids, const Indices& starts, const Values& values) {
    const Tensor tokens = Tensor::of({std::ssize(values), 1, 1}, values);
    cache.append(ids, starts, tokens, tokens);
  }
  Tensor mean(Id id) const {
    Tensor out({1, 1, 1});
    cache.attend(std::array{id}, Indices{0, 1}, Tensor({1, 1, 1}).fill(0), out);
    return out;
  }

  KVCache cache{kernel_subjects().front().context(),
                {.pages = 3, .page_size = 2, .kv_heads = 1, .dim = 1}};
  Id first = cache.add_sequence();
};

TEST_CASE_FIXTURE(SmallCache, "KVCache: a fork shares pages until one side appends") {
  append({first}, {0, 3}, {1, 2, 3});
  const Id second = cache.fork(first);
  CHECK(cache.free_pages() == 1);
  // One copy is enough: after it, the other sequence has the old page to itself.
  append({first, second}, {0, 1, 2}, {6, 10});
  CHECK(cache.free_pages() == 0);
  CHECK_CLOSE(mean(first), {3}, {});
  CHECK_CLOSE(mean(second), {4}, {});
  cache.free(first);
  CHECK(cache.free_pages() == 1);
  CHECK_CLOSE(mean(second), {4}, {});
}

TEST_CASE_FIXTURE(SmallCache, "KVCache: an append that does not fit changes nothing") {
  const Id second = cache.add_sequence();
  append({first, second}, {0, 1, 3}, {1, 2, 4});
  CHECK_ERROR(append({first, second}, {0, 1, 4}, {9, 9, 9, 9}), cache_full, "page");
  CHECK(cache.length(first) == 1);
  CHECK(cache.length(second) == 2);
  append({first, second}, {0, 1, 3}, {3, 6, 8});
  CHECK_CLOSE(mean(first), {2}, {});
  CHECK_CLOSE(mean(second), {5}, {});
}

TEST_CASE_FIXTURE(SmallCache, "KVCache: truncated tokens leave no trace") {
  append({first}, {0, 4}, {7, kNaN, kInf, kNaN});
  cache.truncate(first, 1);
  CHECK(cache.free_pages() == 2);
  CHECK_CLOSE(mean(first), {7}, {});
}

TEST_CASE_FIXTURE(SmallCache, "KVCache: bad calls are refused and change nothing") {
  append({first}, {0, 1}, {5});
  const Id freed = cache.add_sequence();
  cache.free(freed);
  CHECK(cache.add_sequence() != freed);
  CHECK_ERROR(cache.free(freed), invalid_argument, "sequence");
  CHECK_ERROR(cache.fork(-7), invalid_argument, "-7");
  CHECK_ERROR(mean(freed), invalid_argument, "sequence");
  CHECK_ERROR(cache.truncate(first, 2), invalid_argument, "2");
  CHECK_ERROR(cache.truncate(first, -1), invalid_argument, "-1");
  CHECK_ERROR(append({first, freed}, {0, 1, 2}, {1, 1}), invalid_argument, "sequence");
  CHECK_ERROR(append({first, first}, {0, 1, 2}, {1, 1}), invalid_argument, "sequence");
  CHECK_ERROR(append({first}, {0, 2}, {1}), invalid_argument, "starts");
  CHECK_ERROR(append({first}, {0}, {1}), invalid_argument, "starts");
  CHECK_ERROR(cache.append(std::array{first}, Indices{0, 1}, Tensor({1, 1, 9}), Tensor({1, 1, 1})),
              invalid_argument, "k", "9");
  CHECK(cache.length(first) == 1);
  CHECK_CLOSE(mean(first), {5}, {});
}

}  // namespace
}  // namespace attnkit::test
