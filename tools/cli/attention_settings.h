// The attention flags, read and turned into the library's options.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "arguments.h"
#include "attnkit/attention.h"
#include "formats/tensor.h"
#include "input_files.h"

namespace attnkit::cli {

class AttentionSettings {
 public:
  AttentionSettings(const AttentionFlags& flags, std::int64_t batch, InputFiles& files);

  // They refer to this object.
  AttentionOptions options(Precision precision, const std::optional<MutableTensor>& lse) const;

  // The query-key pairs of one head of sequence `b` that length, causality and window leave. The
  // library must have accepted the options.
  double visible_pairs(std::int64_t b, std::int64_t q_len, std::int64_t kv_len) const;

  std::string description() const;  // ", causal, mask"

 private:
  AttentionOptions plain_;  // those that refer to no memory
  std::optional<Tensor> mask_;
  std::vector<std::int64_t> offsets_;
  std::vector<std::int64_t> kv_lens_;
  std::vector<float> alibi_slopes_;
  std::vector<float> sinks_;
};

}  // namespace attnkit::cli
