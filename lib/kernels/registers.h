// A tile has no registers to spare, and a compiler that is free to choose them ends up moving and
// spilling sums and addresses. On x86, these leave it no choice.
#pragma once

#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace attnkit::ATTNKIT_NAMESPACE {

HWY_INLINE V mul_add_in_place(V left, V right, V sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("vfmadd231ps %1, %2, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
  return sum;
#else
  return hn::MulAdd(left, right, sum);
#endif
}

// Keeps a tile's sum number kSum in a register of its own.
template <std::size_t kSum, class Vector>
HWY_INLINE Vector pinned(Vector sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
#if HWY_TARGET == HWY_AVX2
#define ATTNKIT_VECTOR(n) "ymm" #n
#else
#define ATTNKIT_VECTOR(n) "zmm" #n
#endif
  constexpr std::size_t kRegister = kManyRegisters ? 31 - kSum : kSum + 4;
#define ATTNKIT_PIN(n)                                   \
  if constexpr (kRegister == (n) && (n) < kRegisters) {  \
    register auto held asm(ATTNKIT_VECTOR(n)) = sum.raw; \
    asm("" : "+v"(held));                                \
    sum.raw = held;                                      \
  }
  // clang-format off
  ATTNKIT_PIN(4) ATTNKIT_PIN(5) ATTNKIT_PIN(6) ATTNKIT_PIN(7) ATTNKIT_PIN(8) ATTNKIT_PIN(9)
  ATTNKIT_PIN(10) ATTNKIT_PIN(11) ATTNKIT_PIN(12) ATTNKIT_PIN(13) ATTNKIT_PIN(14) ATTNKIT_PIN(15)
  ATTNKIT_PIN(16) ATTNKIT_PIN(17) ATTNKIT_PIN(18) ATTNKIT_PIN(19) ATTNKIT_PIN(20) ATTNKIT_PIN(21)
  ATTNKIT_PIN(22) ATTNKIT_PIN(23) ATTNKIT_PIN(24) ATTNKIT_PIN(25) ATTNKIT_PIN(26) ATTNKIT_PIN(27)
  ATTNKIT_PIN(28) ATTNKIT_PIN(29) ATTNKIT_PIN(30) ATTNKIT_PIN(31)
#undef ATTNKIT_PIN
#undef ATTNKIT_VECTOR
#endif
  return sum;
  // clang-format on
}

// Hides where a value came from, so that the compiler cannot work out every address of a tile
// beforehand. It would have to keep them in memory.
template <class T>
HWY_INLINE T opaque(T value) {
#if HWY_ARCH_X86
  asm volatile("" : "+r"(value));
#endif
  return value;
}

// A place along kRows rows, in few registers: x86 reaches three rows from a pointer and a stride.
template <Index kRows>
class RowCursor {
 public:
  HWY_INLINE explicit RowCursor(const Matrix rows) : stride_(opaque(4 * rows.stride)) {
    pointers_[0] = reinterpret_cast<std::byte*>(rows.data);
    for (Index i = 1; i < kPointers; ++i) pointers_[i] = pointers_[i - 1] + 3 * stride_;
    advance(0);
  }
  HWY_INLINE float* operator[](Index row) const {
    if (row % 3 != 0) stride_ = opaque(stride_);  // an address that is used once needs no register
    return reinterpret_cast<float*>(pointers_[row / 3] + row % 3 * stride_);
  }
  HWY_INLINE void advance(Index columns) {
    for (std::byte*& pointer : pointers_) pointer = opaque(pointer + 4 * columns);
  }

 private:
  static constexpr Index kPointers = ceil_div(kRows, 3);
  std::byte* pointers_[kPointers];
  mutable Index stride_;
};

}  // namespace attnkit::ATTNKIT_NAMESPACE
HWY_AFTER_NAMESPACE();
