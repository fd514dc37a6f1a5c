#include "formats/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "formats/file_kinds.h"
#include "formats/text.h"

namespace attnkit::cli {
namespace {

using nlohmann::json;

constexpr std::size_t kLengthSize = 8;
constexpr std::uint64_t kMaxHeaderMiB = 16;  // room for over 100,000 tensors

std::string tensor_name(const File& file, std::string_view tensor) {
  return text("tensor ", quote(tensor), " in ", file.name);
}

std::vector<std::int64_t> sizes_in(const json& entry, const char* key, const std::string& name) {
  const auto is_size = [](const json& value) {
    return value.is_number_unsigned() && std::in_range<std::int64_t>(value.get<std::uint64_t>());
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    refuse(name, " is damaged: its ", key, " must be a list of non-negative integers");
  }
  return list->get<std::vector<std::int64_t>>();
}

Safetensors::Entry parse_entry(const File& file, std::size_t data_start, const std::string& tensor,
                               const json& entry) {
  const std::string name = tensor_name(file, tensor);
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) refuse(name, " is damaged: it has no dtype");
  const std::vector<std::int64_t> offsets = sizes_in(entry, "data_offsets", name);
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    refuse(name, " is damaged: its data_offsets must be a start and an end, in that order");
  }
  require_size(file, data_start + offsets[1], text("tensor ", quote(tensor)));
  return {dtype->get<std::string>(), sizes_in(entry, "shape", name),
          file.bytes.substr(data_start + offsets[0], offsets[1] - offsets[0])};
}

}  // namespace

bool Safetensors::recognises(std::string_view bytes) {
  // The top bytes of the length tell it from text that happens to have a brace there.
  return bytes.size() > kLengthSize && bytes[kLengthSize] == '{' && bytes[kLengthSize - 1] == 0;
}

Safetensors::Safetensors(File file) : file_(std::move(file)) {
  if (!recognises(file_.bytes)) refuse_kind(file_, "a safetensors file");
  const std::uint64_t length = read_little_endian(file_.bytes.substr(0, kLengthSize));
  require_size(file_, kLengthSize + length, "its header");
  if (length > kMaxHeaderMiB << 20) {
    refuse(name(), " has a header of ", length, " bytes; the limit is ", kMaxHeaderMiB, " MiB");
  }
  const json header =
      json::parse(file_.bytes.substr(kLengthSize, length), nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) refuse(name(), " is damaged: its header is not valid JSON");
  for (const auto& [tensor, entry] : header.items()) {
    if (tensor == "__metadata__") continue;
    const Entry& parsed = entries_[tensor] =
        parse_entry(file_, kLengthSize + length, tensor, entry);
    // A tensor that attnkit could not use is no reason to refuse its neighbours.
    const bool usable = find_stored_type(&StoredType::safetensors_code, parsed.dtype) != nullptr &&
                        parsed.shape.size() <= kMaxRank;
    if (usable) array(tensor);
  }
}

StoredArray Safetensors::array(const std::string& tensor) const {
  const auto found = entries_.find(tensor);
  if (found == entries_.end()) refuse(name(), " has no tensor ", quote(tensor), ". ", contents());
  const Entry& entry = found->second;
  StoredArray array{.name = tensor_name(file_, tensor), .bytes = entry.bytes, .owner = file_.owner};
  array.type = find_stored_type(&StoredType::safetensors_code, entry.dtype);
  if (array.type == nullptr) {
    refuse(array.name, " has type ", quote(entry.dtype), "; convert it to F32, BF16 or F16");
  }
  array.shape = checked_shape(array.name, entry.shape);
  if (std::cmp_not_equal(array.bytes_needed(), entry.bytes.size())) {
    refuse(array.name, " is damaged: ", entry.dtype, " ", array.shape, " takes ",
           array.bytes_needed(), " bytes, but its data_offsets span ", entry.bytes.size());
  }
  return array;
}

std::string Safetensors::contents() const {
  constexpr int kShown = 8;
  std::string list = text("It holds ", counted(std::ssize(entries_), "tensor"));
  int shown = 0;
  for (const auto& [tensor, entry] : entries_) {
    if (shown == kShown) return list + ", ...";
    list += text(shown++ == 0 ? ": " : ", ", quote(tensor));
  }
  return list;
}

}  // namespace attnkit::cli
