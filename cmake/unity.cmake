# Most of a build goes into parsing the same headers, so each folder of a target is compiled as one
# file. Names that are private to a file must therefore differ within its folder.
option(FEWBITS_UNITY "Compile each folder as one file" ON)

function(fewbits_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${FEWBITS_UNITY} UNITY_BUILD_MODE GROUP)
  # GCC takes a file that is included for a header.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    # A kernel's file includes itself once for each instruction set, so it stays alone.
    file(STRINGS ${source} is_kernel REGEX "hwy/foreach_target.h")
    if(NOT is_kernel)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
      string(MAKE_C_IDENTIFIER ${folder} group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
