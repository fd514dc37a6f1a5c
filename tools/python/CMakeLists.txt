find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3.1 CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN attnkit
  src/call.cc src/dlpack.cc src/module.cc src/options.cc src/torch_threads.cc)
target_link_libraries(_native PRIVATE attnkit::attnkit)
# Exports nothing of a static libstdc++, which would clash with the one that PyTorch loads.
target_link_options(_native PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)

# With links to the Python sources beside the module, this build folder can go on PYTHONPATH.
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY attnkit)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/attnkit)
file(GLOB package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} attnkit/*.*)
foreach(name IN LISTS package_files)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${name} ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
endforeach()

install(TARGETS _native LIBRARY DESTINATION attnkit COMPONENT python EXCLUDE_FROM_ALL)
# conda's compilers record their own folder as a search path, which a wheel must not carry.
install(CODE "file(RPATH_REMOVE FILE \"\${CMAKE_INSTALL_PREFIX}/attnkit/$<TARGET_FILE_NAME:_native>\")"
  COMPONENT python EXCLUDE_FROM_ALL)
