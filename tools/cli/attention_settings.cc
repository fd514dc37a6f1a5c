#include "attention_settings.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "formats/text.h"

namespace attnkit::cli {
namespace {

Window parse_window(std::string_view flag) {
  if (flag.empty()) return {};
  const auto side = [&](std::string_view word) -> std::optional<std::int64_t> {
    if (word == "none" || word == "None") return std::nullopt;
    std::int64_t keys = 0;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), keys);
    if (error != std::errc() || end != word.end()) {
      refuse("--window is ", quote(flag), "; it must be LEFT,RIGHT, as in 127,0 or 127,none");
    }
    return keys;
  };
  const std::size_t comma = flag.find(',');
  return {side(flag.substr(0, comma)), side(comma == flag.npos ? "" : flag.substr(comma + 1))};
}

// What the mask means, where its type and values leave no doubt or the user has said.
MaskKind kind_of(const StoredArray& mask, std::optional<MaskKind> asked) {
  bool has_one = false;
  std::optional<double> other;
  for (std::int64_t i = 0, count = mask.count(); i < count && !other; ++i) {
    const double value = mask[i];
    has_one |= value == 1;
    if (value != 0 && value != 1) other = value;
  }
  const bool floating = mask.type->kind == NumberKind::floating;
  if (!asked && floating && has_one && !other) {
    refuse(mask.name, " holds only 0.0 and 1.0. Pass --mask-kind boolean to keep just the keys at ",
           "1, or --mask-kind additive to add the values to the scores");
  }
  const MaskKind kind = asked.value_or(floating ? MaskKind::additive : MaskKind::boolean);
  if (kind == MaskKind::boolean && other) {
    refuse(mask.name, " holds ", *other, ", but a boolean mask holds only 0 and 1. Pass ",
           "--mask-kind additive to add the values to the scores");
  }
  return kind;
}

Tensor mask_tensor(const StoredArray& mask, MaskKind kind) {
  if (kind == MaskKind::additive && mask.type->dtype && mask.type->kind == NumberKind::floating) {
    return to_floats(mask);
  }
  // float64's lowest value must stay finite: only -inf hides a key.
  constexpr double kLargest = std::numeric_limits<float>::max();
  const DType type = kind == MaskKind::boolean ? DType::boolean : DType::f32;
  return tabulate(type, mask.shape, [&](std::int64_t i) {
    const double value = mask[i];
    return static_cast<float>(std::isinf(value) ? value : std::clamp(value, -kLargest, kLargest));
  });
}

std::optional<Tensor> read_mask(const AttentionFlags& flags, std::int64_t batch,
                                InputFiles& files) {
  const bool of_keys = !flags.key_mask.empty();
  if (!of_keys && flags.mask.empty()) {
    if (flags.mask_kind) refuse("--mask-kind needs --mask or --key-mask");
    return std::nullopt;
  }
  const StoredArray mask = files.array(of_keys ? flags.key_mask : flags.mask);
  const int rank = mask.shape.rank();
  if (of_keys && rank != 1 && rank != 2) {
    refuse(mask.name, " is ", mask.shape, "; --key-mask needs [batch, kv_len]");
  }
  // Broadcasting would take a batch axis here for the queries or the heads.
  if (!of_keys && (rank == 2 || rank == 3) && batch > 1 && mask.shape[0] == batch) {
    refuse(mask.name, " is ", mask.shape, ", and its first axis may or may not be the batch of ",
           batch, ". Save it with the four axes [batch, heads, q_len, kv_len], of which any may ",
           "be 1, or pass a padding mask [batch, kv_len] as --key-mask");
  }
  Tensor tensor = mask_tensor(mask, kind_of(mask, flags.mask_kind));
  if (of_keys && rank == 2) {
    tensor.view = View(tensor.view.data, tensor.view.dtype, {mask.shape[0], 1, 1, mask.shape[1]});
  }
  return tensor;
}

}  // namespace

AttentionSettings::AttentionSettings(const AttentionFlags& flags, std::int64_t batch,
                                     InputFiles& files)
    : plain_{.scale = flags.scale,
             .causal = flags.causal,
             .window = parse_window(flags.window),
             .softcap = flags.softcap},
      mask_(read_mask(flags, batch, files)),
      kv_lens_(files.integers("--kv-lens", flags.kv_lens)),
      alibi_slopes_(files.floats("--alibi-slopes", flags.alibi_slopes)),
      sinks_(files.floats("--sinks", flags.sinks)) {
  if (flags.align == "top_left" || flags.align == "top-left") {
    plain_.align = Align::top_left;
  } else if (flags.align == "bottom_right" || flags.align == "bottom-right") {
    plain_.align = Align::bottom_right;
  } else {
    offsets_ = files.integers("--align, if not top_left or bottom_right,", flags.align);
  }
}

AttentionOptions AttentionSettings::options(Precision precision,
                                            const std::optional<MutableTensor>& lse) const {
  AttentionOptions options = plain_;
  if (offsets_.size() == 1) options.align = offsets_[0];
  if (offsets_.size() > 1) options.align = std::span(offsets_);
  if (mask_) options.mask = mask_->view;
  options.kv_lens = kv_lens_;
  options.alibi_slopes = alibi_slopes_;
  options.sinks = sinks_;
  options.precision = precision;
  if (lse) options.lse = lse->view;
  return options;
}

double AttentionSettings::visible_pairs(std::int64_t b, std::int64_t q_len,
                                        std::int64_t kv_len) const {
  if (!kv_lens_.empty()) kv_len = kv_lens_[b];
  std::int64_t offset = offsets_.empty() ? 0 : offsets_[offsets_.size() == 1 ? 0 : b];
  const Align* corner = std::get_if<Align>(&plain_.align);
  if (corner != nullptr && *corner == Align::bottom_right) offset = kv_len - q_len;

  const auto reach = [](std::optional<std::int64_t> side) {
    return side ? static_cast<double>(*side) : std::numeric_limits<double>::infinity();
  };
  const double left = reach(plain_.window.left);
  const double right = std::min(reach(plain_.window.right), plain_.causal ? 0 : reach({}));
  double pairs = 0;
  for (std::int64_t query = 0; query < q_len; ++query) {
    const auto position = static_cast<double>(query + offset);
    const double end = std::min(position + right + 1, static_cast<double>(kv_len));
    pairs += std::max(0.0, end - std::max(position - left, 0.0));
  }
  return pairs;
}

std::string AttentionSettings::description() const {
  const auto word = [](bool on, const char* name) { return on ? text(", ", name) : ""; };
  return word(plain_.causal, "causal") + word(plain_.window.left || plain_.window.right, "window") +
         (mask_ ? text(", ", mask_->view.dtype, " mask") : "") +
         word(plain_.softcap.has_value(), "softcap") + word(!alibi_slopes_.empty(), "ALiBi") +
         word(!sinks_.empty(), "sinks") + word(!kv_lens_.empty(), "key lengths");
}

}  // namespace attnkit::cli
