// NumPy's .npy format, versions 1.0 to 3.0.
#pragma once

#include <string>
#include <string_view>

#include "formats/stored_array.h"

namespace attnkit::cli {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

StoredArray parse_npy(const File& file);

// What precedes row-major f32 or f16 data.
std::string npy_header(DType type, const Dims& shape);

}  // namespace attnkit::cli
