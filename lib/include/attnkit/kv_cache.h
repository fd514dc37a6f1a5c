#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "attnkit/attention.h"
#include "attnkit/context.h"
#include "attnkit/view.h"

namespace attnkit {

struct KVCacheOptions {
  std::int64_t pages = 0;
  std::int64_t page_size = 64;  // tokens; smaller pages waste less memory but decode more slowly
  std::int64_t kv_heads = 0;
  std::int64_t dim = 0;
  std::optional<std::int64_t> v_dim{};  // default: dim
  DType dtype = DType::f32;
};

// One layer's keys and values for many sequences, in a fixed number of pages. Calls from several
// threads take turns.
class KVCache {
 public:
  using SequenceId = std::int64_t;  // never reused

  KVCache(const Context& context, const KVCacheOptions& options);
  KVCache(KVCache&&) noexcept;
  KVCache& operator=(KVCache&&) noexcept;
  ~KVCache();

  SequenceId add_sequence();
  // A new sequence with the same tokens. The two share pages until one appends to a shared page.
  SequenceId fork(SequenceId sequence);
  void truncate(SequenceId sequence, std::int64_t length);
  void free(SequenceId sequence);

  // Gives sequences[i] the tokens starts[i] to starts[i + 1] of k [tokens, kv_heads, dim] and
  // v [tokens, kv_heads, v_dim], converted to the cache's type. All or nothing: if the pages do not
  // suffice it throws ErrorCode::cache_full and changes nothing.
  void append(std::span<const SequenceId> sequences, std::span<const std::int64_t> starts,
              const View& k, const View& v);

  // q [tokens, heads, dim] and out [tokens, heads, v_dim] are packed by q_starts. The queries are a
  // sequence's newest tokens, so options.align defaults to bottom_right.
  void attend(std::span<const SequenceId> sequences, std::span<const std::int64_t> q_starts,
              const View& q, const MutableView& out, const AttentionOptions& options = {}) const;

  std::int64_t length(SequenceId sequence) const;
  std::int64_t free_pages() const;
  const KVCacheOptions& options() const;  // with v_dim set

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace attnkit
