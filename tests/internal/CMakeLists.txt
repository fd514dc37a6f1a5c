# The AMX kernels on the baseline target and a software tile unit.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(baseline HWY_NEON_WITHOUT_AES)
else()
  set(baseline HWY_SSE2)
endif()
attnkit_add_kernels(attnkit_tests amx_model ${baseline}
  ATTNKIT_TILE_UNIT=AmxModel ATTNKIT_TILE_UNIT_HEADER="tests/internal/amx_model.h")
target_compile_options(attnkit_kernels_amx_model PRIVATE -O1)  # quicker to build, and never timed

target_sources(attnkit_tests PRIVATE ${PROJECT_SOURCE_DIR}/bench/shape_table.cc)
target_compile_definitions(attnkit_tests PRIVATE
  ATTNKIT_SHAPES="${PROJECT_SOURCE_DIR}/bench/shapes")
