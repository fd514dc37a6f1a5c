# What `cmake --install` puts under the prefix. The prefix can be moved afterwards.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/attnkit)
set(pkgconfig_dir ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(TARGETS attnkit EXPORT attnkit-targets)
install(EXPORT attnkit-targets NAMESPACE attnkit:: DESTINATION ${package_dir})
install(DIRECTORY ../include/ TYPE INCLUDE PATTERN onednn.h EXCLUDE)
if(ATTNKIT_ONEDNN)
  # Exported apart, so that only programs which use it need oneDNN.
  install(TARGETS attnkit_onednn EXPORT attnkit-onednn-targets)
  install(EXPORT attnkit-onednn-targets NAMESPACE attnkit:: DESTINATION ${package_dir})
  install(FILES ../include/attnkit/onednn.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/attnkit)
endif()
if(ATTNKIT_CLI)
  set(runtime_dir ${CMAKE_INSTALL_LIBDIR}/attnkit)
  set_property(TARGET attnkit_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/../${runtime_dir})
  set_target_properties(attnkit_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS attnkit_cli RUNTIME_DEPENDENCY_SET cli_libraries)
  # `--component cli-runtime` adds the shared libraries that the CLI needs and the system lacks.
  install(RUNTIME_DEPENDENCY_SET cli_libraries
    PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|dl|rt|pthread)\\.so" POST_EXCLUDE_REGEXES "^(/usr)?/lib"
    LIBRARY DESTINATION ${runtime_dir} COMPONENT cli-runtime EXCLUDE_FROM_ALL)
endif()

configure_package_config_file(attnkit-config.cmake.in attnkit-config.cmake
  INSTALL_DESTINATION ${package_dir} NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(attnkit-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES
  ${CMAKE_CURRENT_BINARY_DIR}/attnkit-config.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/attnkit-config-version.cmake
  DESTINATION ${package_dir})

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}
  OUTPUT_VARIABLE include_from_lib)
# The C++ runtime, which a C compiler does not link by itself.
set(runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER runtime INCLUDE REGEX "^(std)?c\\+\\+$")
list(TRANSFORM runtime PREPEND -l)
list(JOIN runtime " " runtime)
configure_file(attnkit.pc.in attnkit.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/attnkit.pc DESTINATION ${pkgconfig_dir})
