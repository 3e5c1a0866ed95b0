# A library, so that the Python package can carry the command too.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main.cpp$")
add_library(fewbits_cli STATIC ${sources})
target_include_directories(fewbits_cli PUBLIC .)
target_link_libraries(fewbits_cli PRIVATE fewbits fewbits_internal CLI11::CLI11)
target_compile_options(fewbits_cli PRIVATE ${fewbits_text_compile})
fewbits_unite(fewbits_cli)

if(FEWBITS_COMMAND)
  add_executable(fewbits_command main.cpp)
  target_link_libraries(fewbits_command PRIVATE fewbits_cli fewbits_internal)
  set_target_properties(fewbits_command PROPERTIES OUTPUT_NAME fewbits
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
