find_package(Threads REQUIRED)
find_package(hwy 1.4 CONFIG QUIET)
if(NOT TARGET hwy::hwy)
  message(FATAL_ERROR
    "attnkit needs Highway 1.4 or later. Install it (conda-forge: libhwy; Homebrew: highway; "
    "Debian: libhwy-dev, if it is that new) and add its prefix to CMAKE_PREFIX_PATH.")
endif()

# What code that includes lib/'s private headers needs. Only Highway's headers are used, so
# programs that link attnkit do not need Highway.
add_library(attnkit_internal INTERFACE)
target_include_directories(attnkit_internal INTERFACE . include ${PROJECT_SOURCE_DIR})
target_include_directories(attnkit_internal SYSTEM INTERFACE
  $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(attnkit_internal INTERFACE HWY_IS_DEBUG_BUILD=0)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS core/*.cc ops/*.cc reference/*.cc ../dispatch/*.cc)
add_library(attnkit STATIC ${sources})
add_library(attnkit::attnkit ALIAS attnkit)
# The public headers keep to C++20, which is GCC's default, so programs need no flag.
target_compile_features(attnkit PUBLIC cxx_std_20)
target_compile_definitions(attnkit PRIVATE ATTNKIT_VERSION="${PROJECT_VERSION}")
target_include_directories(attnkit PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(attnkit PUBLIC Threads::Threads PRIVATE $<BUILD_INTERFACE:attnkit_internal>)

add_subdirectory(kernels)
