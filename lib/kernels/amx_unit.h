// The AMX instructions that kernels/amx.h needs. The tests put a software model in this file's
// place.
//
// They are written as assembly because GCC's intrinsics under-declare the memory that they read.
#pragma once

#include "core/index.h"
#include "kernels/tile_config.h"

namespace attnkit {

struct AmxUnit {
  static void configure(const TileConfig& config) { asm volatile("ldtilecfg %0" : : "m"(config)); }
  static void release() { asm volatile("tilerelease"); }

  template <int kTile>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }

  template <int kTile>
  static void load(const void* from, Index stride_bytes) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2"
                 :
                 : "r"(from), "r"(stride_bytes), "i"(kTile)
                 : "memory");
  }

  template <int kTile>
  static void store(void* to, Index stride_bytes) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)"
                 :
                 : "r"(to), "r"(stride_bytes), "i"(kTile)
                 : "memory");
  }

  // sums[m][n] += the sum over k of the bf16 pair left[m][k] dotted with the pair right[k][n]
  template <int kSums, int kLeft, int kRight>
  static void dot_bf16() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
  }
};

}  // namespace attnkit
