include(CMakePackageConfigHelpers)

if(FEWBITS_COMMAND)
  install(TARGETS fewbits_command)
  file(RELATIVE_PATH libraries_from_command ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  fewbits_ship_tbb(${CMAKE_INSTALL_LIBDIR}/fewbits ${libraries_from_command}/fewbits fewbits_command)
endif()

# A program that links the static library links its dependencies too.
if(fewbits_fetched)
  message(STATUS "The library will not be installed, as these were fetched: ${fewbits_fetched}")
  return()
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/fewbits)
install(TARGETS fewbits EXPORT fewbits)
if(FEWBITS_CUDA)
  install(TARGETS fewbits_cuda EXPORT fewbits)
endif()
install(DIRECTORY include/fewbits TYPE INCLUDE)
install(EXPORT fewbits NAMESPACE fewbits:: FILE fewbits-targets.cmake DESTINATION ${package_folder})
configure_package_config_file(cmake/fewbits-config.cmake.in fewbits-config.cmake
                              INSTALL_DESTINATION ${package_folder})
write_basic_package_version_file(fewbits-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/fewbits-config.cmake
              ${PROJECT_BINARY_DIR}/fewbits-config-version.cmake DESTINATION ${package_folder})
