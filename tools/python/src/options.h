// Attention's keyword options, and lists of numbers, from Python values.
#pragma once

#include <cstdint>
#include <vector>

#include "call.h"

namespace attnkit::python {

// From a sequence, an array or a tensor.
std::vector<std::int64_t> integers(nb::handle values, const char* name);

// The keywords that every form of attention takes, and the memory behind their spans.
class Keywords {
 public:
  // `context` is a keyword only where the object called has no context of its own.
  enum class TakesContext : std::uint8_t { no, yes };

  // `call` has its inputs, and gets its outputs here. The LSE's shape defaults to `shape` less its
  // last axis.
  Keywords(Call& call, const nb::kwargs& keywords, TakesContext takes_context, const Dims& shape,
           const std::optional<Dims>& lse_shape = {});
  Keywords(const Keywords&) = delete;
  Keywords& operator=(const Keywords&) = delete;

  const AttentionOptions& options() const { return options_; }
  const MutableView& out() const { return out_; }
  const std::optional<Context>& context() const { return context_; }

 private:
  void set_option(Call& call, std::string_view name, nb::handle value);
  void set_align(nb::handle value);

  AttentionOptions options_;
  MutableView out_;
  std::optional<Context> context_;
  std::vector<std::int64_t> offsets_;
  std::vector<std::int64_t> kv_lens_;
  std::vector<float> alibi_slopes_;
  std::vector<float> sinks_;
};

Dims without_last_axis(const Dims& shape);

}  // namespace attnkit::python
