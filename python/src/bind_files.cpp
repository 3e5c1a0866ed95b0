#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "bindings.hpp"
#include "convert/convert.hpp"
#include "convert/fused_layers.hpp"
#include "fewbits/model.hpp"
#include "io/load.hpp"
#include "io/open.hpp"
#include "number_types.hpp"
#include "operands.hpp"
#include "report/models.hpp"

namespace fewbits::python {
namespace {

using namespace nb::literals;
using Form = detail::StoredType::Form;
using Path = std::filesystem::path;
using Key = std::optional<std::string>;

struct AnyName {
  static constexpr auto text = nb::detail::const_name("typing.Any");
};

TensorLocation location_of(const Path& path, const Key& key) {
  return key ? TensorLocation{path, key} : TensorLocation::parse(path.native());
}

LoadOptions options_of(const NumberTypeLike& dtype, const std::optional<Shape>& shape) {
  LoadOptions options{.shape = shape};
  if (!dtype.is_none()) options.dtype = type_text(dtype.object, "dtype");
  return options;
}

NdArray read_array(const Path& path, const detail::FileTensor& tensor) {
  NdArray array = to_numpy(without_gil([&] {
    return detail::in_context(detail::place_of(path, tensor), [&] {
      Tensor values = detail::real_values(tensor);
      detail::evict(tensor);
      return values;
    });
  }));
  const detail::StoredType& type = tensor.array.type;
  if (type.form == Form::plain || type.form == Form::packed) return array;
  return {array.object.attr("view")(type.to_string())};
}

Annotated<AnyName> read_values(const Path& path, const Key& key, const NumberTypeLike& dtype,
                               const std::optional<Shape>& shape) {
  const LoadOptions options = options_of(dtype, shape);
  const TensorLocation location = location_of(path, key);
  const detail::TensorFile file = without_gil(
      [&] { return detail::open_tensors(location, options, detail::Access::read_only); });
  if (location.key || !file.has_keys) return {read_array(location.path, file.tensors[0]).object};
  nb::dict arrays;
  for (const detail::FileTensor& tensor : file.tensors) {
    arrays[nb::cast(tensor.name)] = read_array(location.path, tensor).object;
  }
  return {std::move(arrays)};
}

Quantized read_codes(const Path& path, const Key& key, const NumberTypeLike& dtype,
                     const std::optional<Shape>& shape) {
  const LoadOptions options = options_of(dtype, shape);
  return without_gil([&] { return load_quantized(location_of(path, key), options); });
}

void write_tensors(const Path& path, const std::optional<std::vector<std::string>>& keys,
                   const std::vector<OperandLike>& tensors, const NumberTypeLike& fmt) {
  std::optional<detail::TargetType> to;
  if (!fmt.is_none()) to = detail::TargetType::parse(type_text(fmt.object, "fmt"));
  std::vector<OperandInput> inputs;
  detail::TensorFile source{.tensors = {}, .has_keys = keys.has_value()};
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::string name = keys ? keys->at(i) : "";
    const std::string label = keys ? "the tensor " + detail::quote(name) : "tensors";
    const OperandInput& given =
        inputs.emplace_back(operand_input(tensors[i].object, label.c_str()));
    source.tensors.push_back(detail::source_of(name, given.operand));
    if (std::holds_alternative<TensorView>(given.operand) &&
        nb::getattr(given.owner, "dtype").equal(nb::str("bool"))) {
      source.tensors.back().array.type.form = Form::boolean;
    }
  }
  without_gil([&] { detail::convert(source, path, {to}); });
}

std::pair<std::string, std::string> write_model(const Path& model, const Path& folder,
                                                const NumberTypeLike& to,
                                                const std::vector<std::string>& skip) {
  const NumberType type = number_type(to.object, "to");
  const Export result = without_gil([&] { return export_model(model, folder, type, {skip}); });
  const auto report = detail::export_report(result, model.string(), folder.string());
  return {report.text, report.json};
}

void bind_model(nb::module_& module) {
  using Name = const std::string&;
  nb::class_<Model>(module, "_Model")
      .def(
          "__init__",
          [](Model* self, const Path& path) {
            new (self) Model(without_gil([&] { return Model(path); }));
          },
          "path"_a)
      .def("names", &Model::names)
      .def("shape", &Model::shape, "name"_a)
      .def("type", &Model::type, "name"_a)
      .def(
          "values",
          [](const Model& model, Name name) {
            return to_numpy(without_gil([&] { return model.values(name); }));
          },
          "name"_a)
      .def(
          "rows",
          [](const Model& model, Name name, std::size_t begin, std::size_t end) {
            return to_numpy(without_gil([&] { return model.rows(name, begin, end); }));
          },
          "name"_a, "begin"_a, "end"_a)
      .def(
          "quantized",
          [](const Model& model, Name name) {
            return without_gil([&] { return model.quantized(name); });
          },
          "name"_a);
  module.def("_fused_name", &detail::fused_name, "name"_a);
  module.def("_export", &write_model, "model"_a, "folder"_a, "to"_a, "skip"_a);
}

}  // namespace

void bind_files(nb::module_& module) {
  bind_model(module);
  module.def("_read_values", &read_values, "path"_a, "key"_a.none(), "dtype"_a.none(),
             "shape"_a.none());
  module.def("_read_codes", &read_codes, "path"_a, "key"_a.none(), "dtype"_a.none(),
             "shape"_a.none());
  module.def("_write_tensors", &write_tensors, "path"_a, "keys"_a.none(), "tensors"_a,
             "fmt"_a.none());
}

}  // namespace fewbits::python
