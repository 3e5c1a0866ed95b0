#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "arrays.hpp"
#include "bindings.hpp"
#include "case/stages.hpp"
#include "case_nodes.hpp"
#include "fewbits/report.hpp"
#include "fewbits/testing.hpp"
#include "graph/interpreter.hpp"
#include "number_types.hpp"
#include "operands.hpp"

namespace fewbits::python {
namespace {

/// A diagnosis, with the case that it can save.
struct Diagnosed {
  Case input;
  Diagnosis diagnosis;
};

std::string path_of(const nb::bytes& name) { return {name.c_str(), name.size()}; }

Diagnosed diagnose_case(const nb::object& source, const std::optional<std::string>& from,
                        std::optional<double> must_see, double atol, double rtol) {
  const bool is_path = nb::isinstance<nb::bytes>(source);
  const std::string path = is_path ? path_of(nb::borrow<nb::bytes>(source)) : "";
  const detail::CaseNode root = is_path ? detail::CaseNode{} : case_nodes(source);
  return without_gil([&] {
    Case input = is_path ? read_case(path) : detail::build_case(root, {});
    input.must_see = must_see.value_or(input.must_see);
    Diagnosis diagnosis = diagnose(input, {.from = from, .tolerance = {atol, rtol}});
    return Diagnosed{std::move(input), std::move(diagnosis)};
  });
}

NdArray replay_case(const nb::object& dict) {
  const detail::CaseNode root = case_nodes(dict);
  return to_numpy(without_gil([&] {
    namespace graph = detail::diagnosis;
    const Case input = detail::build_case(root, {});
    graph::StageGraphs graphs(input);
    graph::Ref last;
    for (std::size_t index = 0; index < input.stages.size(); ++index) last = graphs.add(index);
    const graph::Value value = graph::evaluate(last, graph::whole_region(last->shape));
    return Tensor::copy_of(graph::value_of(graph::to_doubles(value), last->shape));
  }));
}

std::tuple<std::string, std::string> compare_arrays(const ArrayLike& actual,
                                                    const ArrayLike& reference,
                                                    const std::optional<NumberTypeLike>& format,
                                                    double atol, double rtol) {
  const Input a = input(actual.object, "actual");
  const Input r = input(reference.object, "reference");
  CompareOptions options{.tolerance = {atol, rtol}};
  if (format) options.format = Format::parse(type_text(format->object, "fmt"));
  return without_gil([&] {
    const Comparison comparison = compare(a.view, r.view, options);
    return std::tuple{to_text(comparison), to_json(comparison)};
  });
}

std::optional<std::string> matmul_failure(const ArrayLike& actual, const OperandLike& a,
                                          const OperandLike& b,
                                          const std::optional<ArrayLike>& bias,
                                          const NumberTypeLike& a_type,
                                          const NumberTypeLike& b_type,
                                          const std::string& accumulate,
                                          const NumberTypeLike& output, double must_see) {
  const Input result = input(actual.object, "actual");
  const auto left = operand_input(a.object, "a");
  const auto right = operand_input(b.object, "b");
  const auto addend = bias ? std::optional(input(bias->object, "bias")) : std::nullopt;
  testing::AssertMatmulOptions options{
      .operands = {number_type(a_type.object, "operands"), number_type(b_type.object, "operands")},
      .accumulate = detail::parse_permitted_sums(accumulate),
      .output = number_type(output.object, "output"),
      .must_see = must_see};
  if (addend) options.bias = addend->view;
  try {
    without_gil(
        [&] { testing::assert_matmul(result.view, left.operand, right.operand, options, {}); });
  } catch (const testing::AssertionError& failure) {
    return failure.what();
  }
  return {};
}

}  // namespace

void bind_diagnosis(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Diagnosed>(module, "_Diagnosed", "A diagnosis and its case.")
      .def_prop_ro(
          "verdict",
          [](const Diagnosed& self) { return std::string(to_string(self.diagnosis.verdict)); })
      .def_prop_ro("first_fault",
                   [](const Diagnosed& self)
                       -> std::optional<std::tuple<std::string, std::string, std::string>> {
                     const auto& fault = self.diagnosis.first_fault;
                     if (!fault) return std::nullopt;
                     return std::tuple(fault->stage, std::string(to_string(fault->cause)),
                                       fault->detail);
                   })
      .def("to_text", [](const Diagnosed& self) { return to_text(self.diagnosis); })
      .def("to_json", [](const Diagnosed& self) { return to_json(self.diagnosis); })
      .def("to_html", [](const Diagnosed& self) { return to_html(self.diagnosis); })
      .def(
          "save",
          [](const Diagnosed& self, const nb::bytes& folder) {
            const std::string path = path_of(folder);
            without_gil([&] { write_case(self.input, path); });
          },
          "folder"_a);
  module.def("_diagnose", &diagnose_case, "case"_a, "from_stage"_a.none(), "must_see"_a.none(),
             "atol"_a, "rtol"_a, "Of a dict, or of a path as bytes.");
  module.def(
      "_check_sums", [](const std::string& text) { detail::parse_permitted_sums(text); },
      "accumulate"_a, "Raises ValueError unless a case may declare this accumulator.");
  module.def("_replay", &replay_case, "case"_a, "The last stage's values, in float64.");
  module.def("_compare", &compare_arrays, "actual"_a, "reference"_a, "fmt"_a.none(), "atol"_a,
             "rtol"_a, "The text and JSON of a comparison.");
  module.def("_matmul_failure", &matmul_failure, "actual"_a, "a"_a, "b"_a, "bias"_a.none(),
             "a_type"_a, "b_type"_a, "accumulate"_a, "output"_a, "must_see"_a,
             "Why a product is wrong, or None.");
}

}  // namespace fewbits::python
