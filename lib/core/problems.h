// Validated calls, as backends receive them. Shapes agree, broadcast axes have stride 0, outputs
// overlap nothing, and there is at least one element to write.
#pragma once

#include <optional>
#include <span>

#include "attnkit/attention.h"
#include "attnkit/view.h"
#include "core/index.h"

namespace attnkit {

struct GemmProblem {
  View a;           // [batch..., m, k]; k is 0 if alpha is
  View b;           // [batch..., k, n]
  MutableView out;  // [batch..., m, n]
  float alpha = 1;
  float beta = 0;
  std::optional<View> bias{};  // [n]
};

// The softmax axis has been moved last. `out` may be `x`.
struct SoftmaxProblem {
  View x;
  MutableView out;
  bool log = false;
};

// One sequence of a batch.
struct Sequence {
  Index q_begin = 0;  // along the length axis of q, out and lse
  Index q_len = 0;
  Index kv_begin = 0;  // along the length axis of k and v; 0 if they are paged
  Index kv_len = 0;
  Index offset = 0;  // query i sits at position i + offset
};

struct AttentionProblem {
  static constexpr Index kOpen = 4 * kMaxElements;  // a side of the window that hides nothing

  // [batch, heads, length, dim]. Packed sequences have a batch stride of 0 and share the length
  // axis. Paged k and v are [pages, kv_heads, page_size, dim].
  View q{};
  View k{};
  View v{};
  MutableView out{};
  std::optional<MutableView> lse{};  // [batch, heads, length]

  std::span<const Index> q_starts{};
  std::span<const Index> kv_starts{};
  std::span<const Index> kv_lens{};
  std::span<const std::int32_t> block_table{};
  Index table_width = 0;  // entries of block_table per sequence

  float scale = 1;
  float softcap = 0;  // 0: none
  Alignment align{};
  Index left = kOpen;
  Index right = kOpen;         // causal is a right side of 0
  std::optional<View> mask{};  // [batch, heads, q_len, kv_len], indexed within each sequence
  std::span<const float> alibi_slopes{};
  std::span<const float> sinks{};
  Precision precision = Precision::exact;

  Index batch() const { return q.shape[0]; }
  Index heads() const { return q.shape[1]; }
  Index kv_heads() const { return k.shape[1]; }
  Index group() const { return heads() / kv_heads(); }
  Index dim() const { return q.shape[3]; }
  Index v_dim() const { return v.shape[3]; }
  bool paged() const { return !block_table.empty(); }
  bool windowed() const { return left != kOpen || right != kOpen; }
  // Whether every query's keys start at the first, and later queries see more.
  bool triangular() const { return left == kOpen && right != kOpen && !mask; }

  Sequence sequence(Index b) const;

  // The keys that length, causality and window leave to a query. The mask may hide more.
  Range visible_keys(const Sequence& sequence, Index query) const {
    const Index position = query + sequence.offset;
    return intersection({0, sequence.kv_len}, {position - left, position + right + 1});
  }

  // Where a query's row starts in q, out or lse. For the mask, `row` has no q_begin added.
  template <class Void>
  static auto* row_of(const BasicView<Void>& view, Index b, Index head, Index row) {
    return view.address(b * view.strides[0] + head * view.strides[1] + row * view.strides[2]);
  }

  // Where a key's row starts in k or v.
  const std::byte* key_row(const View& view, Index b, const Sequence& sequence, Index kv_head,
                           Index key) const {
    if (!paged()) return row_of(view, b, kv_head, sequence.kv_begin + key);
    const Index page_size = view.shape[2];
    return row_of(view, block_table[b * table_width + key / page_size], kv_head, key % page_size);
  }

  // What the mask adds to a score: -inf if it hides the key.
  float mask_value(Index b, Index head, Index query, Index key) const;
};

// `attention` holds the options, lse and the output split into heads. Its q, k and v are x split
// into heads, for the backend to replace with the projections.
struct SelfAttentionProblem {
  View x;  // [batch, seq, hidden]
  AttentionProblem attention;
};

struct MergeProblem {
  std::span<const View> outputs;  // each [..., v_dim]
  std::span<const View> lses;     // each f32 [...]
  MutableView out;
  std::optional<MutableView> lse;
};

}  // namespace attnkit
