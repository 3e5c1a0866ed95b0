#include "fewbits/compare.hpp"

#include <array>
#include <memory>

#include "command.hpp"
#include "core/fail.hpp"
#include "fewbits/io.hpp"
#include "fewbits/report.hpp"
#include "file_input.hpp"
#include "io/load.hpp"
#include "io/stated_type.hpp"
#include "report/models.hpp"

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

std::array<detail::TensorFile, 2> open_both(const CompareArguments& arguments) {
  const std::vector<std::string>& dtypes = arguments.dtypes;
  if (dtypes.size() > 2) detail::fail("--dtype takes one type for both files, or two");
  const std::array texts{arguments.actual, arguments.reference};
  std::array<detail::TensorFile, 2> files;
  LoadOptions options;
  if (arguments.shape) options.shape = detail::parse_shape(*arguments.shape);
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (i < dtypes.size()) options.dtype = dtypes[i];
    files[i] =
        detail::list_tensors(TensorLocation::parse(texts[i]), options, detail::Access::read_only);
    if (dtypes.size() == 2) detail::make_readable({&files[i], 1}, options);
  }
  // One statement for both may be ignored by the one that tells its own type.
  if (dtypes.size() < 2) detail::make_readable(files, options);
  return files;
}

// A raw dump has no shape of its own.
void give_shape_to_flat(Tensor& flat, const Tensor& other) {
  if (flat.rank() != 1 || other.rank() == 1 || flat.size() != other.size()) return;
  flat.shape = other.shape;
  flat.strides.clear();
}

Exit run_compare(const CompareArguments& arguments, Outputs& outputs) {
  const Tolerance usual;
  CompareOptions settings{.tolerance = {arguments.atol.value_or(usual.absolute),
                                        arguments.rtol.value_or(usual.relative)}};
  const auto status = [&](bool differs) {
    return differs && (arguments.atol || arguments.rtol) ? Exit::check_failed : Exit::success;
  };
  const auto [first, second] = open_both(arguments);
  const bool has_key =
      TensorLocation::parse(arguments.actual).key || TensorLocation::parse(arguments.reference).key;
  if (!has_key && first.has_keys && second.has_keys &&
      std::max(first.tensors.size(), second.tensors.size()) > 1) {
    if (arguments.format) detail::fail("--format is for two tensors; give their keys, as FILE:KEY");
    const auto result =
        detail::compare_models(first, second, settings.tolerance, terminal_progress());
    outputs.report(detail::models_report(result, arguments.actual, arguments.reference),
                   arguments.json);
    return status(result.overall.outside_tolerance > 0 || !result.unmatched.empty());
  }

  Tensor actual = detail::only_values(first);
  Tensor reference = detail::only_values(second);
  give_shape_to_flat(actual, reference);
  give_shape_to_flat(reference, actual);
  if (arguments.format) settings.format = Format::parse(*arguments.format);
  const Comparison comparison = compare(actual, reference, settings);
  outputs.report({to_text(comparison), to_json(comparison)}, arguments.json);
  return status(comparison.figures.outside_tolerance > 0);
}

}  // namespace

Command compare_command() {
  const auto arguments = std::make_shared<CompareArguments>();
  return {
      "compare",
      "Show how two tensors or models differ; with --atol or --rtol, fail if they differ by more",
      {{"ACTUAL", &arguments->actual, "FILE, FILE:KEY or a model", true, "TENSOR"},
       {"REFERENCE", &arguments->reference, "FILE, FILE:KEY or a model", true, "TENSOR"},
       {"--dtype", &arguments->dtypes, "The stored type of raw files: one for both, or two", false,
        "TYPE"},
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
