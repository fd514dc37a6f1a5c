find_package(CLI11 2.7 CONFIG REQUIRED)
find_package(nlohmann_json 3.12 CONFIG REQUIRED)

# A library of its own, so that the fuzzers can link the readers.
file(GLOB format_sources CONFIGURE_DEPENDS formats/*.cc)
add_library(attnkit_formats STATIC ${format_sources})
target_include_directories(attnkit_formats PUBLIC .)
target_link_libraries(attnkit_formats PUBLIC attnkit::attnkit nlohmann_json::nlohmann_json)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(attnkit_cli ${sources})
set_target_properties(attnkit_cli PROPERTIES OUTPUT_NAME attnkit)
target_link_libraries(attnkit_cli PRIVATE attnkit_formats CLI11::CLI11)
if(ATTNKIT_ONEDNN)
  target_link_libraries(attnkit_cli PRIVATE attnkit::onednn)
  set_source_files_properties(backends.cc PROPERTIES COMPILE_DEFINITIONS ATTNKIT_ONEDNN)
endif()

# Parsing and printing take long to optimise, and run once. CLI11's templates take longest.
target_compile_options(attnkit_formats PRIVATE -O1)
target_compile_options(attnkit_cli PRIVATE -O1)
set_source_files_properties(arguments.cc PROPERTIES COMPILE_OPTIONS -O0)
