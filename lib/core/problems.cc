#include "core/problems.h"

#include <limits>

namespace attnkit {

Sequence AttentionProblem::sequence(Index b) const {
  Sequence sequence{.q_len = q.shape[2], .kv_len = k.shape[2]};
  if (!q_starts.empty()) {
    sequence.q_begin = q_starts[b];
    sequence.q_len = q_starts[b + 1] - q_starts[b];
  }
  if (!kv_starts.empty()) {
    sequence.kv_begin = kv_starts[b];
    sequence.kv_len = kv_starts[b + 1] - kv_starts[b];
  }
  if (!kv_lens.empty()) sequence.kv_len = kv_lens[b];

  if (const auto* corner = std::get_if<Align>(&align)) {
    if (*corner == Align::bottom_right) sequence.offset = sequence.kv_len - sequence.q_len;
  } else if (const auto* offset = std::get_if<Index>(&align)) {
    sequence.offset = *offset;
  } else if (const auto* offsets = std::get_if<std::span<const Index>>(&align)) {
    sequence.offset = (*offsets)[b];
  }
  return sequence;
}

float AttentionProblem::mask_value(Index b, Index head, Index query, Index key) const {
  if (!mask) return 0;
  const std::byte* element =
      row_of(*mask, b, head, query) + key * mask->strides[3] * size_of(mask->dtype);
  const float value = load_element(element, mask->dtype);
  if (mask->dtype != DType::boolean) return value;
  return value != 0 ? 0 : -std::numeric_limits<float>::infinity();
}

}  // namespace attnkit
