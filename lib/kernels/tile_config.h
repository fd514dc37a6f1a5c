#pragma once

#include <array>
#include <cstdint>

namespace attnkit {

// The 64 bytes that AMX's ldtilecfg reads.
struct alignas(64) TileConfig {
  std::uint8_t palette = 0;
  std::uint8_t start_row = 0;
  std::array<std::uint8_t, 14> reserved{};
  std::array<std::uint16_t, 16> row_bytes{};
  std::array<std::uint8_t, 16> rows{};
};
static_assert(sizeof(TileConfig) == 64);

}  // namespace attnkit
