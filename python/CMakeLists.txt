find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core NB_DOMAIN fewbits NB_SUPPRESS_WARNINGS ${sources})
# So far it links only nanobind's own library, which can be one file too.
get_target_property(nanobind_library _core LINK_LIBRARIES)
set_target_properties(${nanobind_library} PROPERTIES UNITY_BUILD ${FEWBITS_UNITY}
                                                     UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(${nanobind_library} PRIVATE $<$<CONFIG:Release>:-O2>)
target_link_libraries(_core PRIVATE fewbits fewbits_cli fewbits_internal Python::NumPy)
fewbits_unite(_core)

function(fewbits_add_cuda_module name)
  nanobind_add_module(${name} NB_DOMAIN fewbits NB_SUPPRESS_WARNINGS cuda/module.cpp)
  target_compile_definitions(${name} PRIVATE FEWBITS_MODULE_NAME=${name})
  target_link_libraries(${name} PRIVATE fewbits_internal ${ARGN})
endfunction()

set(native _core)
if(FEWBITS_CUDA)
  fewbits_add_cuda_module(_cuda_core fewbits_cuda)
  list(APPEND native _cuda_core)
endif()
if(FEWBITS_TESTS)
  # The same module on the tests' stand-in for a GPU. It lies outside the package.
  fewbits_add_cuda_module(_cuda_on_host fewbits_cuda_front fewbits_cuda_on_host)
endif()

if(SKBUILD)
  install(TARGETS ${native} LIBRARY DESTINATION fewbits)
  fewbits_ship_tbb(fewbits . ${native})
else()
  # Makes the package importable from the build folder, with links to the sources.
  set(package ${CMAKE_CURRENT_BINARY_DIR}/fewbits)
  set_target_properties(${native} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(GLOB_RECURSE links ${package}/*.py)
  if(links)
    file(REMOVE ${links})  # Some may lead to modules that are gone.
  endif()
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/fewbits)
  file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${source} ${source}/*.py)
  foreach(module IN LISTS modules)
    cmake_path(GET module PARENT_PATH folder)
    file(MAKE_DIRECTORY ${package}/${folder})
    file(CREATE_LINK ${source}/${module} ${package}/${module} SYMBOLIC)
  endforeach()
endif()
