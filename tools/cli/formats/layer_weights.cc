#include "formats/layer_weights.h"

#include <algorithm>
#include <vector>

#include "formats/text.h"

namespace attnkit::cli {
namespace {

using Naming = std::array<const char*, 3>;
constexpr std::array<Naming, 4> kNamings = {{{"query", "key", "value"},
                                             {"q_proj", "k_proj", "v_proj"},
                                             {"to_q", "to_k", "to_v"},
                                             {"q_lin", "k_lin", "v_lin"}}};
constexpr std::array kFusedEndings = {"c_attn.weight", "qkv.weight", "qkv_proj.weight",
                                      "query_key_value.weight", "in_proj_weight"};

std::string weight_name(const std::string& prefix, const char* projection) {
  return prefix + projection + ".weight";
}

// Why the three weights do not make a layer, or nothing if they do.
std::optional<std::string> fault_of(const Safetensors& file, const std::string& prefix,
                                    const Naming& naming) {
  std::vector<std::int64_t> square;
  for (const char* projection : naming) {
    const std::string name = weight_name(prefix, projection);
    const auto found = file.entries().find(name);
    if (found == file.entries().end()) {
      return text("tensor ", quote(name), " is missing (in a sharded checkpoint, it may be in ",
                  "another shard)");
    }
    const std::vector<std::int64_t>& shape = found->second.shape;
    if (square.empty() && shape.size() == 2) square.assign(2, shape[1]);
    if (shape.size() != 2 || shape != square) {
      return text("tensor ", quote(name), " is ", file.array(name).shape,
                  ", but all three weights must be [hidden, hidden] (for grouped heads, project ",
                  "first and use the attention operation)");
    }
  }
  return std::nullopt;
}

// The prefixes of every tensor named as one of a layer's weights, with layer 2 before layer 10.
std::vector<std::string> prefixes_in(const Safetensors& file, const Naming& naming) {
  std::vector<std::string> prefixes;
  for (const char* projection : naming) {
    const std::string ending = weight_name("", projection);
    for (const auto& [name, entry] : file.entries()) {
      if (name == ending || name.ends_with("." + ending)) {
        prefixes.push_back(name.substr(0, name.size() - ending.size()));
      }
    }
  }
  std::ranges::sort(prefixes, {}, [](std::string_view p) { return std::pair(p.size(), p); });
  prefixes.erase(std::ranges::unique(prefixes).begin(), prefixes.end());
  return prefixes;
}

std::string why_no_layer(const Safetensors& file) {
  for (const auto& [name, entry] : file.entries()) {
    if (std::ranges::any_of(kFusedEndings, [&](const char* end) { return name.ends_with(end); })) {
      return text("its projections are fused, as in ", quote(name), ". Split that into ",
                  "query.weight, key.weight and value.weight, each [out, in] (GPT-2's c_attn is ",
                  "[in, 3 * out]: transpose it first), and its bias likewise");
    }
  }
  std::string namings;
  for (const auto& [query, key, value] : kNamings) {
    namings += text(namings.empty() ? "" : ", ", query, "/", key, "/", value);
  }
  return text("no weights are named ", namings, ". ", file.contents());
}

[[noreturn]] void refuse_prefix(const Safetensors& file, const std::string& wanted) {
  std::string working;
  std::string fault_here;
  std::string fault_elsewhere;
  for (const Naming& naming : kNamings) {
    for (const std::string& prefix : prefixes_in(file, naming)) {
      if (const auto fault = fault_of(file, prefix, naming)) {
        (prefix == wanted ? fault_here : fault_elsewhere) = *fault;
      } else {
        working += text("\n  --prefix ", quote(prefix.substr(0, prefix.size() - 1)));
      }
    }
  }
  if (working.empty() && fault_here.empty()) {
    refuse(file.name(), " has no self-attention layer: ",
           fault_elsewhere.empty() ? why_no_layer(file) : fault_elsewhere);
  }
  refuse(file.name(), " has no self-attention layer ",
         wanted.empty() ? "without a prefix" : text("under the prefix ", quote(wanted)),
         fault_here.empty() ? "" : ": ", fault_here,
         working.empty() ? "" : ". These would work:", working);
}

Projection read_projection(const Safetensors& file, const std::string& prefix,
                           const char* projection, std::optional<DType> type) {
  Projection result{to_floats(file.array(weight_name(prefix, projection)), type)};
  const std::string bias = prefix + projection + ".bias";
  if (file.entries().contains(bias)) result.bias = to_floats(file.array(bias), type);
  return result;
}

}  // namespace

LayerWeights find_layer(const Safetensors& file, std::string prefix, std::optional<DType> type) {
  if (!prefix.empty() && !prefix.ends_with('.')) prefix += '.';
  for (const Naming& naming : kNamings) {
    if (fault_of(file, prefix, naming)) continue;
    const auto read = [&](int index) { return read_projection(file, prefix, naming[index], type); };
    return {read(0), read(1), read(2)};
  }
  refuse_prefix(file, prefix);
}

}  // namespace attnkit::cli
