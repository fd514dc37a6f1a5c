find_package(benchmark 1.9 CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(Threads REQUIRED)

add_library(attnkit_limits STATIC machine_limits.cc)
target_include_directories(attnkit_limits PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(attnkit_limits PRIVATE hwy::hwy Threads::Threads)

add_executable(attnkit_bench attention_cases.cc main.cc matrix_cases.cc shape_table.cc tensor.cc)
target_compile_definitions(attnkit_bench PRIVATE
  ATTNKIT_SHAPES="${CMAKE_CURRENT_SOURCE_DIR}/shapes")
target_link_libraries(attnkit_bench PRIVATE attnkit::attnkit attnkit_limits benchmark::benchmark)

if(TARGET attnkit::onednn)
  target_link_libraries(attnkit_bench PRIVATE attnkit::onednn)
  target_compile_definitions(attnkit_bench PRIVATE ATTNKIT_HAS_ONEDNN)

  add_library(attnkit_peers MODULE peers/native.cc)
  target_link_libraries(attnkit_peers PRIVATE attnkit::onednn attnkit_limits)
endif()

if(ATTNKIT_TESTS)
  enable_testing()
  add_test(NAME bench_smoke COMMAND attnkit_bench --benchmark_dry_run
    "--benchmark_filter=^[a-z_]+/(tiny|small|smollm-decode|bert-rows)/")
  set_tests_properties(bench_smoke PROPERTIES
    ENVIRONMENT OMP_WAIT_POLICY=passive FAIL_REGULAR_EXPRESSION "ERROR OCCURRED")
endif()
