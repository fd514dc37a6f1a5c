#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace attnkit {

// Softmax weights reach the subnormal range, where many CPUs are a hundred times slower.
enum class Subnormals : std::uint8_t { keep, flush };

// Rounds to nearest with no traps, whatever the thread had set, and puts that back on leaving.
// Results then do not depend on which thread ran a task.
class FloatMode {
 public:
  explicit FloatMode(Subnormals subnormals) : saved_(read()) {
    write(kDefault | (subnormals == Subnormals::flush ? kFlushToZero : 0));
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() { write(saved_); }

 private:
#if defined(__x86_64__)
  using Register = unsigned;  // MXCSR
  static constexpr Register kDefault = _MM_MASK_MASK;
  static constexpr Register kFlushToZero = _MM_FLUSH_ZERO_ON;
  static Register read() { return _mm_getcsr(); }
  static void write(Register value) { _mm_setcsr(value); }
#elif defined(__aarch64__)
  using Register = std::uint64_t;  // FPCR
  static constexpr Register kDefault = 0;
  static constexpr Register kFlushToZero = Register{1} << 24;
  static Register read() {
    Register value = 0;
    asm volatile("mrs %0, fpcr" : "=r"(value));
    return value;
  }
  static void write(Register value) { asm volatile("msr fpcr, %0" : : "r"(value) : "memory"); }
#else
#error "attnkit supports x86-64 and AArch64"
#endif

  Register saved_;
};

}  // namespace attnkit
