// One attention call together with the memory that its options point to.
#pragma once

#include <optional>
#include <string>

#include "support/checks.h"

namespace attnkit::test {

struct AttentionShape {
  Index batch = 1;
  Index heads = 1;
  Index kv_heads = 1;
  Index q_len = 1;
  Index kv_len = 1;
  Index dim = 16;
  Index v_dim = dim;
};

struct OwnedOptions {
  AttentionOptions plain{};  // those that own their values
  std::optional<Tensor> mask{};
  Indices offsets{};
  Values alibi_slopes{};
  Values sinks{};
  Indices kv_lens{};

  AttentionOptions get() const;
  // With `lse` set to the second result, if there is one.
  AttentionOptions writing_to(const Outputs& results) const;
  // The options of one sequence of the batch, which has these lengths.
  OwnedOptions of_sequence(Index b, Index q_len, Index kv_len) const;
  std::string describe() const;
};

struct AttentionResult {
  Tensor out;
  Tensor lse;
};

struct AttentionCase {
  Tensor q;
  Tensor k;
  Tensor v;
  OwnedOptions options{};

  // The output has q's type unless told.
  AttentionResult run(const Context& context, std::optional<DType> type = {}) const;
  AttentionCase sequence(Index b) const;
  std::string describe() const;
};

// For values of unit variance.
Tolerance attention_tolerance(const std::vector<DType>& types, Precision precision);

// Contiguous normal data, and no options.
AttentionCase plain_attention(Random& random, const AttentionShape& shape, DType type = DType::f32);

// Short prefill, long prefill or decode, small enough for the reference backend.
AttentionShape random_attention_shape(Random& random);
// Any mix of options but kv_lens and precision.
OwnedOptions random_attention_options(Random& random, const AttentionShape& shape);
// Any shape, types, layouts and options.
AttentionCase random_attention(Random& random);

// An output for inputs of these types, and half of the time an LSE (which oneDNN declines).
std::vector<Output> random_outputs(Random& random, const Dims& shape, std::vector<DType> types,
                                   Precision precision);
// Checks the output and LSE against the oracles.
void check_attention(const AttentionCase& call, Random& random);

// Lengths from 0 to `longest`, which one of them has.
Indices random_lengths(Random& random, Index batch, Index longest);
Indices starts_of(const Indices& lengths);
// Rows of a packed [tokens, heads, ...] tensor, as [1, heads, length, ...].
Tensor unpacked(const Tensor& packed, Index begin, Index end);

}  // namespace attnkit::test
