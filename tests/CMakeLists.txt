find_package(doctest CONFIG REQUIRED)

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
file(GLOB cases unit/*.cc)
set_source_files_properties(${cases} support/main.cc PROPERTIES COMPILE_OPTIONS -O0)
target_compile_options(attnkit_tests PRIVATE -O1)

add_subdirectory(internal)

add_test(NAME attnkit_tests COMMAND attnkit_tests --test-suite-exclude=full)
add_test(NAME attnkit_full_tests COMMAND attnkit_tests --test-suite=full)
set_tests_properties(attnkit_full_tests PROPERTIES LABELS full)
