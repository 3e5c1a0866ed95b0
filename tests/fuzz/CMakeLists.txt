# tests/fuzz/NAME.cpp becomes fuzz_NAME. Only the parsers are compiled for the fuzzer; the
# arithmetic comes from an ordinary build of the library.
set(FEWBITS_FUZZ_LIBRARY fewbits CACHE STRING "A libfewbits.a that is built already, to save time")

set(src ${PROJECT_SOURCE_DIR}/src)
file(GLOB parsers CONFIGURE_DEPENDS ${src}/format/*.cpp ${src}/io/*.cpp ${src}/io/layouts/*.cpp
     ${src}/case/*.cpp
     ${src}/tensor/layout.cpp ${src}/tensor/tensor.cpp ${src}/core/text.cpp
     ${src}/matmul/accumulator.cpp)
list(FILTER parsers EXCLUDE REGEX "[/_]write[^/]*$")
set(checks -fsanitize=address,undefined -fno-sanitize-recover=all)

add_library(fewbits_parsers OBJECT ${parsers})
target_include_directories(fewbits_parsers PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_options(fewbits_parsers PUBLIC -O1 -gline-tables-only -fsanitize=fuzzer-no-link
                                              ${checks})
# The library holds the parsers too. These come first, and so take their place.
target_link_options(fewbits_parsers PUBLIC -fsanitize=fuzzer ${checks} LINKER:-z,muldefs)
target_link_libraries(fewbits_parsers PUBLIC fewbits_internal TBB::tbb tomlplusplus::tomlplusplus
                                             ${fewbits_zip})

add_custom_target(fuzzers)
file(GLOB targets CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS targets)
  cmake_path(GET source STEM name)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE fewbits_parsers ${FEWBITS_FUZZ_LIBRARY})
  add_dependencies(fuzzers fuzz_${name})
endforeach()
