find_package(doctest 2.5 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS support/*.cc unit/*.cc internal/*.cc)
add_executable(attnkit_tests ${sources})
target_include_directories(attnkit_tests PRIVATE .)
target_link_libraries(attnkit_tests PRIVATE attnkit::attnkit attnkit_internal doctest::doctest)
target_compile_definitions(attnkit_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
if(ATTNKIT_ONEDNN)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  target_link_libraries(attnkit_tests PRIVATE attnkit::onednn OpenMP::OpenMP_CXX)
  target_compile_definitions(attnkit_tests PRIVATE ATTNKIT_ONEDNN)
endif()

# The cases spend their time in the library and in support/, so optimising them only slows the build.
target_compile_options(attnkit_tests PRIVATE -O0)
target_precompile_headers(attnkit_tests PRIVATE <attnkit/attnkit.h> <algorithm> <cmath>)
file(GLOB optimised support/*.cc internal/*.cc)
list(FILTER optimised EXCLUDE REGEX "/main\\.cc$")
set_source_files_properties(${optimised} PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
# doctest names a case after its line, so two files of cases cannot be joined.
set_target_properties(attnkit_tests PROPERTIES UNITY_BUILD OFF)

add_subdirectory(internal)

add_test(NAME attnkit_tests COMMAND attnkit_tests --test-suite-exclude=full)
add_test(NAME attnkit_full_tests COMMAND attnkit_tests --test-suite=full)
set_tests_properties(attnkit_full_tests PROPERTIES LABELS full)
