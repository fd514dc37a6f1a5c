#include "internal/amx_model.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "core/backend.h"
#include "core/float_mode.h"

namespace attnkit {
namespace {

constexpr int kTiles = 8;
constexpr int kRows = 16;
constexpr int kWords = 16;

using Tile = std::array<std::array<std::uint32_t, kWords>, kRows>;

struct Registers {
  TileConfig config;
  std::array<Tile, kTiles> tiles{};
  Index dot_products = 0;
};
thread_local Registers registers;

void fault_unless(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "AMX would fault: %s\n", rule);
  std::abort();
}

int rows_in(int tile) { return registers.config.rows[tile]; }
int bytes_in(int tile) { return registers.config.row_bytes[tile]; }

Tile& usable(int tile) {
  fault_unless(AmxModel::configured(), "tiles must be configured first");
  fault_unless(tile < kTiles && rows_in(tile) > 0, "a tile must have a shape");
  fault_unless(bytes_in(tile) % 4 == 0, "a tile's rows must be whole words");
  return registers.tiles[tile];
}

// Subnormal inputs count as zero.
float input(std::uint32_t bits) {
  return std::bit_cast<float>((bits & 0x7F800000) != 0 ? bits : 0);
}
float first_of(std::uint32_t pair) { return input(pair << 16); }
float second_of(std::uint32_t pair) { return input(pair & 0xFFFF0000); }

}  // namespace

void AmxModel::configure(const TileConfig& config) {
  fault_unless(config.palette == 1, "the palette must be 1");
  fault_unless(config.start_row == 0, "this model does not restart loads");
  fault_unless(std::ranges::all_of(config.reserved, [](int byte) { return byte == 0; }),
               "reserved bytes must be zero");
  for (int tile = 0; tile < std::ssize(config.rows); ++tile) {
    const int most = tile < kTiles ? 1 : 0;
    fault_unless(config.rows[tile] <= most * kRows && config.row_bytes[tile] <= most * 4 * kWords,
                 "there are 8 tiles of at most 16 rows of 64 bytes");
    fault_unless((config.rows[tile] == 0) == (config.row_bytes[tile] == 0),
                 "a tile has both rows and bytes, or neither");
  }
  registers.config = config;
  registers.tiles = {};
}

void AmxModel::release() { registers.config = {}; }
bool AmxModel::configured() { return registers.config.palette != 0; }
Index AmxModel::dot_products() { return registers.dot_products; }

void AmxModel::zero_tile(int tile) { usable(tile) = {}; }

void AmxModel::load_tile(int tile, const void* from, Index stride_bytes) {
  Tile& data = usable(tile) = {};
  for (int row = 0; row < rows_in(tile); ++row) {
    std::memcpy(data[row].data(), static_cast<const char*>(from) + row * stride_bytes,
                bytes_in(tile));
  }
}

void AmxModel::store_tile(int tile, void* to, Index stride_bytes) {
  const Tile& data = usable(tile);
  for (int row = 0; row < rows_in(tile); ++row) {
    std::memcpy(static_cast<char*>(to) + row * stride_bytes, data[row].data(), bytes_in(tile));
  }
}

void AmxModel::dot_tiles(int sums, int left, int right) {
  Tile& c = usable(sums);
  const Tile& a = usable(left);
  const Tile& b = usable(right);
  fault_unless(sums != left && sums != right && left != right, "the three tiles must differ");
  fault_unless(rows_in(sums) == rows_in(left) && bytes_in(sums) == bytes_in(right) &&
                   bytes_in(left) == 4 * rows_in(right),
               "the three shapes must agree");
  ++registers.dot_products;
  const FloatMode mode(Subnormals::flush);
  const int depth = rows_in(right);
  std::array<std::array<float, kWords>, kRows> firsts{};
  std::array<std::array<float, kWords>, kRows> seconds{};
  for (int k = 0; k < depth; ++k) {
    std::ranges::transform(b[k], firsts[k].begin(), first_of);
    std::ranges::transform(b[k], seconds[k].begin(), second_of);
  }
  // The two halves of the pairs are summed apart. A product of bf16 is exact, as if it were fused.
  for (int m = 0; m < rows_in(sums); ++m) {
    std::array<float, kWords> even{};
    std::array<float, kWords> odd{};
    for (int k = 0; k < depth; ++k) {
      const float first = first_of(a[m][k]);
      const float second = second_of(a[m][k]);
      for (int n = 0; n < kWords; ++n) {
        even[n] += first * firsts[k][n];
        odd[n] += second * seconds[k][n];
      }
    }
    for (int n = 0; n < bytes_in(sums) / 4; ++n) {
      c[m][n] = std::bit_cast<std::uint32_t>(input(c[m][n]) + (even[n] + odd[n]));
    }
  }
}

BackendKind amx_model_backend() {
  return {"highway", [](const BackendSetup& setup) {
            return highway_backend().create({*amx_model_kernels(), setup.executor, setup.caches});
          }};
}

}  // namespace attnkit
