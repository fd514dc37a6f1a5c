find_package(dnnl 3.13 CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
if(NOT DNNL_CPU_THREADING_RUNTIME STREQUAL "OMP")
  message(FATAL_ERROR
    "attnkit::onednn needs oneDNN with OpenMP threads, not ${DNNL_CPU_THREADING_RUNTIME}.")
endif()

add_library(attnkit_onednn STATIC
  attention.cc backend.cc graph_sdpa.cc matmul.cc runtime.cc softmax.cc tensors.cc)
add_library(attnkit::onednn ALIAS attnkit_onednn)
set_target_properties(attnkit_onednn PROPERTIES EXPORT_NAME onednn)
target_link_libraries(attnkit_onednn
  PUBLIC attnkit::attnkit
  PRIVATE $<BUILD_INTERFACE:attnkit_internal> DNNL::dnnl OpenMP::OpenMP_CXX)
