#include "fewbits/compare.hpp"

#include <memory>

#include "command.hpp"
#include "core/fail.hpp"
#include "fewbits/io.hpp"
#include "fewbits/report.hpp"
#include "io/load.hpp"
#include "io/stated_type.hpp"

namespace fewbits::cli {
namespace {

struct CompareArguments {
  std::string actual;
  std::string reference;
  std::vector<std::string> dtypes;
  std::optional<std::string> shape;
  std::optional<std::string> format;
  std::optional<double> atol, rtol;
  std::optional<std::string> json;
};

std::array<StoredTensor, 2> load_both(const CompareArguments& arguments) {
  const std::vector<std::string>& dtypes = arguments.dtypes;
  if (dtypes.size() > 2) detail::fail("--dtype takes one type for both files, or two");
  const auto actual = TensorLocation::parse(arguments.actual);
  const auto reference = TensorLocation::parse(arguments.reference);
  LoadOptions options;
  if (arguments.shape) options.shape = detail::parse_shape(*arguments.shape);
  if (!dtypes.empty()) options.dtype = dtypes.front();
  if (dtypes.size() < 2) return detail::load_pair(actual, reference, options);
  return {load_stored(actual, options), load_stored(reference, {dtypes.back(), options.shape})};
}

Tensor values_of(const StoredTensor& stored) {
  const auto* quantized = std::get_if<Quantized>(&stored);
  return quantized != nullptr ? quantized->dequantize() : std::get<Tensor>(stored);
}

// A raw dump has no shape of its own.
void give_shape_to_flat(Tensor& flat, const Tensor& other) {
  if (flat.rank() != 1 || other.rank() == 1 || flat.size() != other.size()) return;
  flat.shape = other.shape;
  flat.strides.clear();
}

Exit run_compare(const CompareArguments& arguments, Outputs& outputs) {
  const auto stored = load_both(arguments);
  Tensor actual = values_of(stored[0]);
  Tensor reference = values_of(stored[1]);
  give_shape_to_flat(actual, reference);
  give_shape_to_flat(reference, actual);

  const Tolerance usual;
  CompareOptions settings{.tolerance = {arguments.atol.value_or(usual.absolute),
                                        arguments.rtol.value_or(usual.relative)}};
  if (arguments.format) settings.format = Format::parse(*arguments.format);
  const Comparison comparison = compare(actual, reference, settings);
  outputs.report({to_text(comparison), to_json(comparison)}, arguments.json);
  const bool is_check = arguments.atol || arguments.rtol;
  return is_check && comparison.figures.outside_tolerance > 0 ? Exit::check_failed : Exit::success;
}

}  // namespace

Command compare_command() {
  const auto arguments = std::make_shared<CompareArguments>();
  return {"compare",
          "Show how two tensors differ; with --atol or --rtol, fail if they differ by more",
          {{"ACTUAL", &arguments->actual, "FILE or FILE:KEY", true, "TENSOR"},
           {"REFERENCE", &arguments->reference, "FILE or FILE:KEY", true, "TENSOR"},
           {"--dtype", &arguments->dtypes, "The stored type of raw files: one for both, or two",
            false, "TYPE"},
           {"--shape", &arguments->shape, "The shape of raw files, such as 64,128", false, "SHAPE"},
           {"--format", &arguments->format,
            "Count ULP in this format; by default, in the actual values' own", false, "FORMAT"},
           json_argument(arguments->json),
           {"--atol", &arguments->atol,
            fmt::format("An element fails beyond atol + rtol * |reference| ({})",
                        Tolerance().absolute)},
           {"--rtol", &arguments->rtol,
            fmt::format("The relative part of that tolerance ({})", Tolerance().relative)}},
          [arguments](Outputs& outputs) { return run_compare(*arguments, outputs); }};
}

}  // namespace fewbits::cli
