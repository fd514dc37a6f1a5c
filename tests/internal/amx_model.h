// A software AMX, after Intel's instruction reference. The AMX kernels are compiled a second time
// on top of it, so that their packing, tails and tile configuration are tested on every machine.
// Whatever would fault on the hardware aborts here.
#pragma once

#include <optional>

#include "attnkit/context.h"
#include "core/kernel_set.h"
#include "kernels/tile_config.h"

namespace attnkit {

struct AmxModel {
  static void configure(const TileConfig& config);
  static void release();

  template <int kTile>
  static void zero() {
    zero_tile(kTile);
  }
  template <int kTile>
  static void load(const void* from, Index stride_bytes) {
    load_tile(kTile, from, stride_bytes);
  }
  template <int kTile>
  static void store(void* to, Index stride_bytes) {
    store_tile(kTile, to, stride_bytes);
  }
  template <int kSums, int kLeft, int kRight>
  static void dot_bf16() {
    dot_tiles(kSums, kLeft, kRight);
  }

  // Of the calling thread.
  static bool configured();
  static Index dot_products();

 private:
  static void zero_tile(int tile);
  static void load_tile(int tile, const void* from, Index stride_bytes);
  static void store_tile(int tile, void* to, Index stride_bytes);
  static void dot_tiles(int sums, int left, int right);
};

// Null if the build left it out.
const KernelSet* amx_model_kernels();
// The highway backend on those kernels, whatever the Context's target.
BackendKind amx_model_backend();

}  // namespace attnkit
