# Most of a build goes into parsing the same headers, so each target is compiled as one file, and its
# vector kernels as another. Names that are private to a file must therefore differ within a target.
option(FEWBITS_UNITY "Compile each target as one or two files" ON)

function(fewbits_unite target)
  if(NOT FEWBITS_UNITY)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC takes a file that is included for a header.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  set(kernels "")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    file(STRINGS ${source} is_kernel REGEX "hwy/foreach_target.h")
    if(is_kernel)
      set_source_files_properties(${source} PROPERTIES HEADER_FILE_ONLY ON)
      string(APPEND kernels "#include \"${source}\"  // NOLINT(bugprone-suspicious-include)\n")
    else()
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${target})
    endif()
  endforeach()
  if(kernels)
    # Highway includes the file that this macro names once for each instruction set. Each kernel's
    # file sets it to itself, so it is set again after them.
    set(file Unity/${target}_kernels.cpp)
    set(name "#undef HWY_TARGET_INCLUDE\n#define HWY_TARGET_INCLUDE \"${file}\"\n")
    file(CONFIGURE OUTPUT ${file} CONTENT "${name}#include <hwy/foreach_target.h>\n${kernels}${name}")
    target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${file})
    target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  endif()
endfunction()
