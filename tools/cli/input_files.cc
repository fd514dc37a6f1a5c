#include "input_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <sstream>

#include "formats/file_kinds.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "formats/text.h"

namespace attnkit::cli {
namespace {

namespace fs = std::filesystem;

std::optional<std::vector<double>> parse_numbers(const std::string& list) {
  std::vector<double> numbers;
  std::istringstream stream(list);
  for (std::string item; std::getline(stream, item, ',');) {
    char* end = nullptr;
    numbers.push_back(std::strtod(item.c_str(), &end));
    if (item.empty() || *end != '\0') return std::nullopt;
  }
  return numbers;
}

}  // namespace

File InputFiles::map(const std::string& path) {
  const std::string name = quote(path);
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) refuse("cannot read ", name, ": ", error.message());
  if (fs::is_directory(status)) refuse(name, " is a folder; name a file in it");
  if (!fs::is_regular_file(status)) refuse(name, " is a pipe or a device; save it to a file first");
  paths_.emplace_back(path);

  const std::size_t size = fs::file_size(path);
  if (size == 0) return {name, {}};
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) refuse("cannot read ", name, ": ", std::strerror(errno));
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int map_error = errno;
  close(descriptor);
  if (data == MAP_FAILED) refuse("cannot map ", name, ": ", std::strerror(map_error));
  return {name,
          {static_cast<const char*>(data), size},
          std::shared_ptr<void>(data, [size](void* start) { munmap(start, size); })};
}

StoredArray InputFiles::array(const std::string& source) {
  constexpr std::string_view kSeparator = ".safetensors:";
  if (const std::size_t at = source.find(kSeparator); at != std::string::npos) {
    const std::size_t name_start = at + kSeparator.size();
    return Safetensors(map(source.substr(0, name_start - 1))).array(source.substr(name_start));
  }
  const File file = map(source);
  if (file.bytes.starts_with(kNpyMagic)) return parse_npy(file);
  if (!Safetensors::recognises(file.bytes)) refuse_kind(file, "a .npy or safetensors file");
  const Safetensors tensors(file);
  if (tensors.entries().size() != 1) {
    refuse("name one tensor of ", file.name, ", as in FILE.safetensors:NAME. ", tensors.contents());
  }
  return tensors.array(tensors.entries().begin()->first);
}

std::vector<double> InputFiles::numbers(std::string_view flag, const std::string& value) {
  if (const auto parsed = parse_numbers(value)) return *parsed;
  if (value.find_first_of("./") == std::string::npos) {
    refuse(flag, " is ", quote(value), "; it must be numbers with commas between them, or a file");
  }
  const StoredArray list = array(value);
  if (list.shape.rank() > 1 || list.count() == 0 || list.type->kind == NumberKind::boolean) {
    refuse(flag, " needs a list of numbers, but ", list.name, " is ", list.type->name, " ",
           list.shape);
  }
  std::vector<double> values(list.count());
  for (std::int64_t i = 0; i < std::ssize(values); ++i) values[i] = list[i];
  return values;
}

std::vector<std::int64_t> InputFiles::integers(std::string_view flag, const std::string& value) {
  std::vector<std::int64_t> values;
  for (const double number : numbers(flag, value)) {
    if (number != std::trunc(number) || std::abs(number) > 0x1p48) {
      refuse(flag, " holds ", number, "; it takes whole numbers up to 2^48");
    }
    values.push_back(static_cast<std::int64_t>(number));
  }
  return values;
}

std::vector<float> InputFiles::floats(std::string_view flag, const std::string& value) {
  const std::vector<double> values = numbers(flag, value);
  return {values.begin(), values.end()};
}

bool InputFiles::contains(const fs::path& path) const {
  return std::ranges::any_of(paths_, [&](const fs::path& input) {
    std::error_code missing;
    return fs::equivalent(input, path, missing);
  });
}

}  // namespace attnkit::cli
