// Fused attention. docs/semantics.md defines every option.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <variant>

#include "attnkit/context.h"
#include "attnkit/view.h"

namespace attnkit {

enum class Align : std::uint8_t { top_left, bottom_right };

// Query i sits at position i + offset. Unset, a corner, one offset, or one for each sequence.
using Alignment = std::variant<std::monostate, Align, std::int64_t, std::span<const std::int64_t>>;

// Keeps the keys j with position - left <= j <= position + right. An unset side is open.
struct Window {
  std::optional<std::int64_t> left{};
  std::optional<std::int64_t> right{};
};

enum class Precision : std::uint8_t { exact, fast };

// An empty span is an option that is not given.
struct AttentionOptions {
  std::optional<float> scale{};  // default 1 / sqrt(dim)
  bool causal = false;
  Alignment align{};
  Window window{};
  std::optional<View> mask{};  // boolean or additive; broadcasts to [batch, heads, q_len, kv_len]
  std::optional<float> softcap{};
  std::span<const float> alibi_slopes{};    // [heads]
  std::span<const float> sinks{};           // [heads]
  std::span<const std::int64_t> kv_lens{};  // [batch]
  Precision precision = Precision::exact;
  std::optional<MutableView> lse{};  // a second output: f32, out's shape less its last axis
};

// q [batch, heads, q_len, dim], k [batch, kv_heads, kv_len, dim], v [batch, kv_heads, kv_len,
// v_dim] and out [batch, heads, q_len, v_dim], each of any floating-point type.
void attention(const Context& context, const View& q, const View& k, const View& v,
               const MutableView& out, const AttentionOptions& options = {});

// Sequences packed end to end: every tensor is [tokens, heads, dim], and each list of starts holds
// batch + 1 offsets from 0 to its token count. A mask's q_len and kv_len are the longest ones.
void attention_varlen(const Context& context, const View& q, const View& k, const View& v,
                      std::span<const std::int64_t> q_starts,
                      std::span<const std::int64_t> kv_starts, const MutableView& out,
                      const AttentionOptions& options = {});

// Keys and values in pages that the caller owns.
struct PagedKV {
  View k;  // [pages, kv_heads, page_size, dim]
  View v;  // [pages, kv_heads, page_size, v_dim]
  // Row-major [batch, pages per sequence]. Entries past a sequence's last page are not read.
  std::span<const std::int32_t> block_table;
};

// q and out are packed as for attention_varlen. options.kv_lens is required.
void attention_paged(const Context& context, const View& q, const PagedKV& kv,
                     std::span<const std::int64_t> q_starts, const MutableView& out,
                     const AttentionOptions& options);

// Combines attention results over disjoint shards of the keys. Each output is [..., v_dim] and each
// LSE is f32 [...].
void merge(const Context& context, std::span<const View> outputs, std::span<const View> lses,
           const MutableView& out, const std::optional<MutableView>& lse = {});

}  // namespace attnkit
