#include "formats/npy.h"

#include <algorithm>
#include <charconv>
#include <vector>

#include "formats/file_kinds.h"
#include "formats/text.h"

namespace attnkit::cli {
namespace {

constexpr std::size_t kLengthOffset = kNpyMagic.size() + 2;  // after the version

// Reads the few Python literals that a header has.
class HeaderReader {
 public:
  HeaderReader(const File& file, std::string_view header) : file_(file), rest_(header) {}

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) damaged(token);
  }

  std::string_view string() {
    const std::string_view mark = take("\"") ? "\"" : "'";
    if (mark == "'") expect(mark);
    const std::string_view value = rest_.substr(0, rest_.find(mark));
    rest_.remove_prefix(value.size());
    expect(mark);
    return value;
  }

  bool boolean() {
    if (take("True")) return true;
    expect("False");
    return false;
  }

  Dims shape() {
    std::vector<std::int64_t> sizes;
    for (expect("("); !take(")"); take(",")) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), sizes.emplace_back());
      if (error != std::errc()) damaged("a size");
      rest_.remove_prefix(end - rest_.data());
      take("L");  // as Python 2 wrote integers
    }
    return checked_shape(file_.name, sizes);
  }

  [[noreturn]] void damaged(std::string_view expected) const {
    refuse(file_.name, " has a damaged .npy header: expected ", expected, " before ",
           quote(rest_.substr(0, 20)));
  }

 private:
  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
  }

  const File& file_;
  std::string_view rest_;
};

void read_type(HeaderReader& header, StoredArray& array) {
  if (header.take("[")) refuse(array.name, " holds records; save one field as a plain array");
  const std::string_view descr = header.string();
  array.big_endian = descr.starts_with('>');
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  array.type = find_stored_type(&StoredType::npy_code, code);
  if (code == "V2") {
    refuse(array.name, " holds untyped 2-byte values, which is how NumPy saves bfloat16; save it ",
           "as safetensors, or as float32 and pass --dtype bf16");
  }
  if (array.type == nullptr) {
    refuse(array.name, " holds ", code == "O" ? "pickled Python objects" : quote(descr),
           ", not real numbers of a known type; save it with astype(\"float32\")");
  }
}

StoredArray parse_header(const File& file, std::string_view dictionary) {
  StoredArray array{.name = file.name, .owner = file.owner};
  std::optional<Dims> shape;
  std::optional<bool> column_major;
  HeaderReader header(file, dictionary);
  for (header.expect("{"); !header.take("}"); header.take(",")) {
    const std::string_view key = header.string();
    header.expect(":");
    if (key == "descr") {
      read_type(header, array);
    } else if (key == "fortran_order") {
      column_major = header.boolean();
    } else if (key == "shape") {
      shape = header.shape();
    } else {
      header.damaged("descr, fortran_order or shape");
    }
  }
  if (array.type == nullptr || !shape || !column_major) {
    header.damaged("all of descr, fortran_order and shape");
  }
  array.shape = *shape;
  array.column_major = *column_major;
  return array;
}

}  // namespace

StoredArray parse_npy(const File& file) {
  if (!file.bytes.starts_with(kNpyMagic)) refuse_kind(file, "a .npy file");
  require_size(file, kLengthOffset, "its header");
  const int version = static_cast<unsigned char>(file.bytes[kNpyMagic.size()]);
  if (version < 1 || version > 3) {
    refuse(file.name, " has .npy format version ", version, "; versions 1 to 3 can be read");
  }
  const std::size_t length_size = version == 1 ? 2 : 4;
  const std::size_t header_start = kLengthOffset + length_size;
  require_size(file, header_start, "its header");
  const std::size_t length = read_little_endian(file.bytes.substr(kLengthOffset, length_size));
  require_size(file, header_start + length, "its header");

  StoredArray array = parse_header(file, file.bytes.substr(header_start, length));
  const std::size_t end = header_start + length + array.bytes_needed();
  require_size(file, end, text(array.type->name, " ", array.shape));
  if (end < file.bytes.size()) {
    refuse(file.name, " has ", file.bytes.size() - end, " bytes after its array of ", array.shape,
           "; save one array to a file");
  }
  array.bytes = file.bytes.substr(header_start + length);
  return array;
}

std::string npy_header(DType type, const Dims& shape) {
  constexpr std::size_t kDataAlignment = 64;
  std::string dictionary =
      text("{'descr': '<f", size_of(type), "', 'fortran_order': False, 'shape': (");
  for (const std::int64_t size : shape) dictionary += text(size, ", ");
  dictionary += ")}";
  while ((kLengthOffset + 2 + dictionary.size() + 1) % kDataAlignment != 0) dictionary += ' ';
  dictionary += '\n';
  return text(kNpyMagic, '\1', '\0', static_cast<char>(dictionary.size() & 0xFF),
              static_cast<char>(dictionary.size() >> 8), dictionary);
}

}  // namespace attnkit::cli
