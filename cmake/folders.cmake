# The folders of src/. Each is a target, and may use only those that it names and what they use.
# tools/check_folders.py holds their includes and symbols to this table.

# fewbits_folder(NAME [USES FOLDER...] [OPTIONS FLAG...])
# A subfolder that needs other options comes before its folder, and may use the same.
function(fewbits_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 folder "" "" "USES;OPTIONS")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.cpp)
  list(REMOVE_ITEM sources ${fewbits_sources})
  set(fewbits_sources ${fewbits_sources} ${sources} PARENT_SCOPE)
  string(REPLACE / . name ${name})
  add_library(fewbits_${name} OBJECT ${sources})
  target_include_directories(fewbits_${name} PRIVATE include)
  target_link_libraries(fewbits_${name} PRIVATE fewbits_internal ${libraries})
  target_compile_options(fewbits_${name} PRIVATE ${folder_OPTIONS})
  fewbits_unite(fewbits_${name})
  target_sources(fewbits PRIVATE $<TARGET_OBJECTS:fewbits_${name}>)
endfunction()

# This lets GCC vectorise loops with choices. It must not reach code that rounds: with it, GCC 12
# turns a conversion to an integer and back into a truncation, which keeps the sign of a zero.
set(no_traps -fno-trapping-math)
# Plain loops over elements need the vectoriser, and little else of -O3, which doubles their build.
set(fewbits_loops "$<$<CONFIG:Release>:-O2;$<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>>")

fewbits_folder(core OPTIONS ${fewbits_quick_compile})
fewbits_folder(format USES core OPTIONS ${fewbits_quick_compile})
fewbits_folder(tensor USES format)
fewbits_folder(cast USES tensor)
fewbits_folder(quant USES cast)
fewbits_folder(activation USES cast)
fewbits_folder(matmul USES quant)
fewbits_folder(measure USES matmul)
fewbits_folder(mlp USES matmul activation OPTIONS ${fewbits_quick_compile})
fewbits_folder(io USES quant OPTIONS ${fewbits_quick_compile})
fewbits_folder(convert USES io measure OPTIONS ${fewbits_quick_compile})
fewbits_folder(graph USES measure activation OPTIONS ${fewbits_loops})
# These loops vectorise only after -O3 has unrolled the ones inside them.
fewbits_folder(noise/analytic OPTIONS ${no_traps})
fewbits_folder(noise USES graph OPTIONS ${fewbits_loops})
fewbits_folder(judge USES noise OPTIONS ${fewbits_loops} ${no_traps})
fewbits_folder(causes USES judge OPTIONS ${fewbits_quick_compile})
fewbits_folder(case USES graph convert OPTIONS ${fewbits_text_compile})
fewbits_folder(diagnose USES causes case OPTIONS ${fewbits_quick_compile})
fewbits_folder(trial USES mlp convert diagnose OPTIONS ${fewbits_quick_compile})
fewbits_folder(report USES diagnose trial convert OPTIONS ${fewbits_text_compile})

target_compile_definitions(fewbits_core PRIVATE "FEWBITS_VERSION=\"${PROJECT_VERSION}\"")
