# Much of a build goes into parsing the same headers, so each target is compiled as one file. Names
# that are private to a file must therefore differ within a target.
option(FEWBITS_UNITY "Compile each target as one file" ON)

function(fewbits_unite target)
  if(NOT FEWBITS_UNITY)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  set(kernels "")
  set(text "")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    set_source_files_properties(${source} PROPERTIES HEADER_FILE_ONLY ON)
    set(line "#include \"${source}\"  // NOLINT(bugprone-suspicious-include)\n")
    file(STRINGS ${source} is_kernel REGEX "hwy/foreach_target.h")
    if(is_kernel)
      string(APPEND kernels "${line}")
    else()
      string(APPEND text "${line}")
    endif()
  endforeach()
  set(file Unity/${target}.cpp)
  if(kernels)
    # Highway includes the file that this macro names once for each instruction set. Each kernel's
    # file sets it to itself, so it is set again after them.
    set(name "#undef HWY_TARGET_INCLUDE\n#define HWY_TARGET_INCLUDE \"${file}\"\n")
    set(text "${name}#include <hwy/foreach_target.h>\n${kernels}${name}#if HWY_ONCE\n${text}#endif\n")
    target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  endif()
  file(CONFIGURE OUTPUT ${file} CONTENT "${text}")
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${file})
  # GCC takes a file that is included for a header. It would also spend a twelfth of its time on
  # collecting garbage, to save a few hundred megabytes.
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage;--param=ggc-min-heapsize=1000000>")
endfunction()
