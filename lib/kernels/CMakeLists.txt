set(ATTNKIT_TARGETS "" CACHE STRING "The CPU targets to compile, as a list; empty for all")

# These GCC passes undo the order of a tile. On Arm, loads are moved up until the sums spill. On
# x86, short tiles lose up to a tenth, and row pointers take a detour through vector registers.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(ATTNKIT_KEEP_ORDER -fno-schedule-insns)
else()
  set(ATTNKIT_KEEP_ORDER -fno-schedule-insns2 -fno-tree-slp-vectorize)
endif()

# Compiles kernel_set.cc into `owner`, with the entry point attnkit::<name>_kernels(). Further
# arguments are compile definitions. No -m flag is given: Highway's pragmas enable the instructions
# for the kernels alone.
function(attnkit_add_kernels owner name highway_target)
  if(ATTNKIT_TARGETS AND NOT name IN_LIST ATTNKIT_TARGETS)
    list(APPEND ARGN ATTNKIT_LEFT_OUT)
  endif()
  add_library(attnkit_kernels_${name} OBJECT ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernel_set.cc)
  target_link_libraries(attnkit_kernels_${name} PRIVATE attnkit_internal)
  # Some warnings are given only for the file that the compiler was called on.
  set_target_properties(attnkit_kernels_${name} PROPERTIES UNITY_BUILD OFF)
  target_compile_definitions(attnkit_kernels_${name} PRIVATE ATTNKIT_HWY_TARGET=${highway_target}
    ATTNKIT_NAMESPACE=target_${name} ATTNKIT_ENTRY=${name}_kernels ${ARGN})
  # Fusing only where the source says so keeps a result's bits the same on every code path.
  target_compile_options(attnkit_kernels_${name} PRIVATE -ffp-contract=off -fno-math-errno)
  target_compile_options(attnkit_kernels_${name} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:${ATTNKIT_KEEP_ORDER}>)
  # Skylake keeps no decoded copy of a jump that touches a 32-byte boundary. One in a tile's loop
  # costs a fifth of its speed.
  if(highway_target STREQUAL HWY_AVX3)
    target_compile_options(attnkit_kernels_${name} PRIVATE
      $<$<CXX_COMPILER_ID:GNU>:-Wa$<COMMA>>-mbranches-within-32B-boundaries)
  endif()
  target_sources(${owner} PRIVATE $<TARGET_OBJECTS:attnkit_kernels_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  attnkit_add_kernels(attnkit sve HWY_SVE)
  attnkit_add_kernels(attnkit neon_bf16 HWY_NEON_BF16)
  attnkit_add_kernels(attnkit neon HWY_NEON_WITHOUT_AES)
else()
  # These two start from the kernels of avx512, and compile only what they add or replace.
  if(ATTNKIT_TARGETS MATCHES "amx|avx512")
    list(APPEND ATTNKIT_TARGETS avx512)
  endif()
  attnkit_add_kernels(attnkit amx HWY_AVX3_ZEN4 ATTNKIT_BASE=avx512_kernels
    ATTNKIT_TILE_UNIT=AmxUnit ATTNKIT_TILE_UNIT_HEADER="kernels/amx_unit.h")
  attnkit_add_kernels(attnkit avx512_bf16 HWY_AVX3_ZEN4 ATTNKIT_BASE=avx512_kernels)
  attnkit_add_kernels(attnkit avx512 HWY_AVX3)
  attnkit_add_kernels(attnkit avx2 HWY_AVX2)
  attnkit_add_kernels(attnkit sse2 HWY_SSE2)
endif()
