# An installed package is used where there is one. Otherwise its source is fetched, and must have
# the SHA-256 given here.
include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()
option(FEWBITS_FETCH "Download the libraries that are not installed" ON)

set(fewbits_fetched "")
set(fewbits_missing "")

# fewbits_fetch(NAME DEBIAN_PACKAGE PATH_ON_GITHUB SHA256 [OPTION=VALUE...])
# To build without a network, pass -DFETCHCONTENT_SOURCE_DIR_<NAME>=FOLDER.
function(fewbits_fetch name package path hash)
  string(TOUPPER ${name} upper)
  cmake_path(GET path FILENAME file)
  set(archive ${PROJECT_BINARY_DIR}/downloads/${name}-${file})
  if(NOT FETCHCONTENT_SOURCE_DIR_${upper} AND NOT EXISTS ${archive})
    # FetchContent would stop at the first failure, and we want to list all that is missing.
    set(status 1)
    if(FEWBITS_FETCH AND NOT fewbits_missing)
      message(STATUS "Fetching ${name} (${file})")
      file(DOWNLOAD https://github.com/${path} ${archive}.part
           STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 20)
      list(GET status 0 status)
    endif()
    if(NOT status EQUAL 0)
      set(fewbits_missing ${fewbits_missing} "${name}:${package}" PARENT_SCOPE)
      return()
    endif()
    file(RENAME ${archive}.part ${archive})
  endif()
  if(NOT FETCHCONTENT_SOURCE_DIR_${upper})
    file(SHA256 ${archive} found)
    if(NOT found STREQUAL hash)
      message(FATAL_ERROR "${archive} has the SHA-256 ${found}, not ${hash}. Delete it to fetch "
                          "it again, or install ${package}.")
    endif()
  endif()

  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(CMAKE_POLICY_VERSION_MINIMUM 3.5)
  foreach(setting IN ITEMS BUILD_SHARED_LIBS=OFF BUILD_TESTING=OFF ${ARGN})
    string(REPLACE "=" ";" setting ${setting})
    set(${setting})
  endforeach()
  FetchContent_Declare(${name} URL ${archive} SOURCE_SUBDIR unpack-only)
  FetchContent_MakeAvailable(${name})
  string(TOLOWER ${name} lower)
  if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.25)
    set(as_system SYSTEM)
  endif()
  add_subdirectory(${${lower}_SOURCE_DIR} ${${lower}_BINARY_DIR} EXCLUDE_FROM_ALL ${as_system})
  set(fewbits_fetched ${fewbits_fetched} ${name} PARENT_SCOPE)
endfunction()

macro(fewbits_need name least_version)
  # With the version, so that an older package's targets are never imported.
  find_package(${name} ${least_version} QUIET CONFIG)
  # Some packages refuse a request for an older major version, so ask those for their own.
  foreach(fewbits_version fewbits_config IN ZIP_LISTS ${name}_CONSIDERED_VERSIONS
                                                      ${name}_CONSIDERED_CONFIGS)
    if(NOT ${name}_FOUND AND fewbits_version MATCHES "^[0-9.]+$"
       AND fewbits_version VERSION_GREATER ${least_version})
      cmake_path(GET fewbits_config PARENT_PATH fewbits_config)
      find_package(${name} ${fewbits_version} QUIET CONFIG HINTS ${fewbits_config})
    endif()
  endforeach()
  if(NOT ${name}_FOUND)
    fewbits_fetch(${name} ${ARGN})
  endif()
endmacro()

find_package(PkgConfig QUIET)
macro(fewbits_find_module name)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(fewbits_${name} QUIET IMPORTED_TARGET ${name})
  endif()
endmacro()

fewbits_need(hwy 1.0.3 libhwy-dev google/highway/archive/refs/tags/1.2.0.tar.gz
             7e0be78b8318e8bdbf6fa545d2ecb4c90f947df03f7aadc42c1967f019e63343
             HWY_ENABLE_TESTS=OFF HWY_ENABLE_EXAMPLES=OFF HWY_ENABLE_CONTRIB=OFF
             HWY_ENABLE_INSTALL=OFF)
if(TARGET hwy AND NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()
# oneTBB does not support static builds: two copies in a process would each start a full team.
fewbits_need(TBB 2021 libtbb-dev uxlfoundation/oneTBB/archive/refs/tags/v2022.1.0.tar.gz
             ed067603ece0dc832d2881ba5c516625ac2522c665d95f767ef6304e34f961b5
             BUILD_SHARED_LIBS=ON CMAKE_CXX_VISIBILITY_PRESET=default TBB_TEST=OFF TBB_STRICT=OFF
             TBBMALLOC_BUILD=OFF TBB_INSTALL=OFF)
fewbits_need(fmt 9 libfmt-dev fmtlib/fmt/archive/refs/tags/10.1.1.tar.gz
             78b8c0a72b1c35e4443a7e308df52498252d1cefc2b08c9a97bc9ee6cfe61f8b
             FMT_INSTALL=OFF)
fewbits_need(nlohmann_json 3.10 nlohmann-json3-dev nlohmann/json/archive/refs/tags/v3.11.3.tar.gz
             0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406)
fewbits_need(tomlplusplus 3.3 libtomlplusplus-dev
             marzer/tomlplusplus/archive/refs/tags/v3.4.0.tar.gz
             8517f65938a4faae9ccf8ebb36631a38c1cadfb5efa85d9a72e15b9e97d25155)
if(FEWBITS_COMMAND OR FEWBITS_PYTHON)
  fewbits_need(CLI11 2.1 libcli11-dev CLIUtils/CLI11/archive/refs/tags/v2.4.2.tar.gz
               f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a)
endif()

# Debian's CMake package for libzip names programs that libzip-dev does not install.
fewbits_find_module(libzip)
if(fewbits_libzip_FOUND)
  set(fewbits_zip PkgConfig::fewbits_libzip)
else()
  fewbits_fetch(libzip "libzip-dev pkg-config"
                nih-at/libzip/releases/download/v1.11.3/libzip-1.11.3.tar.gz
                76653f135dde3036036c500e11861648ffbf9e1fc5b233ff473c60897d9db0ea
                BUILD_TOOLS=OFF BUILD_DOC=OFF BUILD_REGRESS=OFF BUILD_OSSFUZZ=OFF
                BUILD_EXAMPLES=OFF LIBZIP_DO_INSTALL=OFF ENABLE_BZIP2=OFF ENABLE_LZMA=OFF
                ENABLE_ZSTD=OFF ENABLE_OPENSSL=OFF ENABLE_GNUTLS=OFF ENABLE_MBEDTLS=OFF)
  set(fewbits_zip zip)
endif()

if(FEWBITS_TESTS OR FEWBITS_CUDA_TESTS)
  fewbits_need(GTest 1.11 "libgtest-dev libgmock-dev"
               google/googletest/archive/refs/tags/v1.15.2.tar.gz
               7b42b4d6ed48810c5362c265a17faebe90dc2373c885e5216439d37927f02926
               INSTALL_GTEST=OFF)
endif()
if(FEWBITS_TESTS)
  # RapidCheck has no tags, and MPFR no CMake build.
  find_package(rapidcheck QUIET CONFIG)
  if(NOT rapidcheck_FOUND)
    list(APPEND fewbits_missing RapidCheck:librapidcheck-dev)
  endif()
  fewbits_find_module(mpfr)
  if(NOT fewbits_mpfr_FOUND)
    list(APPEND fewbits_missing "MPFR:libmpfr-dev pkg-config")
  endif()
endif()

# fewbits_ship_tbb(FOLDER FOLDER_AS_SEEN_BY_THE_TARGETS TARGET...) installs a fetched oneTBB for them.
function(fewbits_ship_tbb folder relative)
  if(NOT TBB IN_LIST fewbits_fetched)
    return()
  endif()
  # One plain file, since a wheel cannot hold links.
  install(PROGRAMS $<TARGET_FILE:tbb> DESTINATION ${folder} RENAME $<TARGET_SONAME_FILE_NAME:tbb>)
  set(origin $ORIGIN)
  if(APPLE)
    set(origin @loader_path)
  endif()
  set_property(TARGET ${ARGN} APPEND PROPERTY INSTALL_RPATH ${origin}/${relative})
endfunction()

if(fewbits_missing)
  list(TRANSFORM fewbits_missing REPLACE ":.*" "" OUTPUT_VARIABLE names)
  list(TRANSFORM fewbits_missing REPLACE ".*:" "" OUTPUT_VARIABLE packages)
  list(JOIN names ", " names)
  list(JOIN packages " " packages)
  message(FATAL_ERROR "fewbits needs libraries that are missing or too old, and could not fetch "
                      "them: ${names}. On Debian or Ubuntu:\n  apt-get install ${packages}")
endif()
