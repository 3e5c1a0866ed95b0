cmake_minimum_required(VERSION 3.22)
project(fewbits VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Exact low-precision arithmetic for machine learning")

option(FEWBITS_COMMAND "Build the fewbits command" ${PROJECT_IS_TOP_LEVEL})
option(FEWBITS_PYTHON "Build the Python module" OFF)
option(FEWBITS_TESTS "Build the tests" OFF)
option(FEWBITS_CUDA "Build the CUDA back end" OFF)
option(FEWBITS_CUDA_TESTS "Build the tests that need a GPU, and FEWBITS_CUDA" OFF)
option(FEWBITS_FUZZ "Build the libFuzzer targets (needs Clang)" OFF)
option(FEWBITS_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

if(FEWBITS_CUDA_TESTS)
  set(FEWBITS_CUDA ON)
endif()
if(FEWBITS_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_EXTENSIONS OFF)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows it only from 3.25.2 on.
  find_package(CUDAToolkit 12 REQUIRED)
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/unity.cmake)

# What the project's own targets share: internal headers, warnings and exact arithmetic.
add_library(fewbits_internal INTERFACE)
target_include_directories(fewbits_internal INTERFACE src)
target_link_libraries(fewbits_internal INTERFACE fmt::fmt nlohmann_json::nlohmann_json hwy::hwy)
set(warnings -Wall -Wextra -Wshadow -Wno-psabi $<$<BOOL:${FEWBITS_WERROR}>:-Werror>)
target_compile_options(fewbits_internal INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-math-errno;${warnings}>")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # Highway's NEON code asks for this extension, so without it GCC cannot inline that code into
  # std::array. No such instruction is emitted.
  target_compile_options(fewbits_internal INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-march=armv8-a+crypto>)
endif()
target_compile_definitions(fewbits_internal INTERFACE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR))")

# fmt's check of format strings is a tenth of the parsing, so it is left to clang-tidy and to builds
# for debugging.
target_compile_definitions(fewbits_internal INTERFACE $<$<CONFIG:Release>:FMT_CONSTEVAL=>)

# Readers spend little time in their own code, and what handles only text spends none. They compile
# much faster like this.
set(fewbits_quick_compile $<$<CONFIG:Release>:-O1>)
set(fewbits_text_compile $<$<CONFIG:Release>:-Og>)
set(libraries fmt::fmt hwy::hwy TBB::tbb tomlplusplus::tomlplusplus ${fewbits_zip})

add_library(fewbits STATIC)
add_library(fewbits::fewbits ALIAS fewbits)
set_target_properties(fewbits PROPERTIES LINKER_LANGUAGE CXX)
target_compile_features(fewbits PUBLIC cxx_std_20)
target_include_directories(fewbits PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(fewbits PRIVATE ${libraries})
include(cmake/folders.cmake)

if(FEWBITS_CUDA OR FEWBITS_TESTS)
  add_subdirectory(src/cuda)
endif()
if(FEWBITS_COMMAND OR FEWBITS_PYTHON)
  add_subdirectory(cli)
endif()
if(FEWBITS_PYTHON)
  add_subdirectory(python)
endif()
if(FEWBITS_PYTHON AND NOT SKBUILD)
  add_subdirectory(bench)
endif()
if(FEWBITS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(FEWBITS_TESTS OR FEWBITS_CUDA_TESTS)
  enable_testing()
  add_subdirectory(tests/cuda)
endif()
if(FEWBITS_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  include(cmake/install.cmake)
endif()
