#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "bindings.hpp"
#include "fewbits/error.hpp"
#include "fewbits/runtime.hpp"
#include "place.hpp"
#include "run.hpp"

namespace fewbits::python {
namespace {

using namespace nb::literals;

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const FileError& error) {
    // With an errno, OSError becomes its subclass, such as FileNotFoundError.
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code().value(), error.what()).ptr());
  } catch (const Error& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  }
}

int run_command(const std::vector<nb::bytes>& arguments) {
  std::vector<std::string> words;
  words.reserve(arguments.size());
  for (const nb::bytes& argument : arguments) words.emplace_back(argument.c_str(), argument.size());
  return without_gil([&] { return cli::run(words); });
}

void bind_runtime(nb::module_& module) {
  module.def("version", &version);
  module.def("run_command", &run_command, "arguments"_a);
  module.def("set_threads", &set_threads, "n"_a,
             "Limit the threads that one call may use; 0 means one per core.");
  module.def("instruction_set", &instruction_set,
             "The kernels in use: avx512, avx2, neon or scalar.");
}

}  // namespace
}  // namespace fewbits::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's signature.
  using namespace fewbits::python;
  // Objects that a user's globals keep alive at exit are no leak of ours.
  nb::set_leak_warnings(false);
  import_numpy();
  follow_the_interpreter();
  nb::register_exception_translator(&translate);
  bind_runtime(module);
  bind_format(module);
  bind_cast(module);
  bind_quantized(module);
  bind_activation(module);
  bind_matmul(module);
  bind_files(module);
  bind_diagnosis(module);
  bind_shards(module);
  bind_place(module);
}
