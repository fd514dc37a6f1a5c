// Messages for files that are not what they should be.
#pragma once

#include <cstdint>
#include <string_view>

#include "formats/stored_array.h"

namespace attnkit::cli {

// Says what the file is instead of `wanted`, and what to do about it.
[[noreturn]] void refuse_kind(const File& file, std::string_view wanted);

// Refuses a file that ends before byte `end`, where `part` should end.
void require_size(const File& file, std::uint64_t end, std::string_view part);

}  // namespace attnkit::cli
