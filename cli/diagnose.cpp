#include "fewbits/diagnose.hpp"

#include <memory>

#include "command.hpp"
#include "core/output_file.hpp"
#include "fewbits/report.hpp"

namespace fewbits::cli {
namespace {

struct DiagnoseArguments {
  std::string path;
  DiagnoseOptions options;
  std::optional<std::string> html;
  std::optional<std::string> json;
};

Exit run_diagnose(const DiagnoseArguments& arguments, Outputs& outputs) {
  const Diagnosis diagnosis = diagnose(read_case(arguments.path), arguments.options);
  if (arguments.html) detail::write_file(*arguments.html, to_html(diagnosis));
  outputs.report({to_text(diagnosis), to_json(diagnosis)}, arguments.json);
  if (diagnosis.verdict == Verdict::rounding) return Exit::success;
  return diagnosis.verdict == Verdict::fault ? Exit::check_failed : Exit::undecided;
}

}  // namespace

Command diagnose_command() {
  const auto arguments = std::make_shared<DiagnoseArguments>();
  return {
      "diagnose",
      "Tell whether a kernel's error is rounding or a fault, where, and why",
      {{"CASE", &arguments->path, "A case file, or a folder with case.toml", true, "FILE"},
       {"--from", &arguments->options.from,
        "Take this stage's actual values as given, and replay all later stages from them", false,
        "STAGE"},
       {"--must-see", &arguments->options.must_see,
        "Say undecided unless a relative error of this size would have shown (0.1)"},
       {"--html", &arguments->html, "Write the result as one page", false, "FILE", true},
       json_argument(arguments->json),
       {"--atol", &arguments->options.tolerance.absolute,
        "An element fails beyond atol + rtol * |reference|"},
       {"--rtol", &arguments->options.tolerance.relative, "The relative part of that tolerance"}},
      [arguments](Outputs& outputs) { return run_diagnose(*arguments, outputs); }};
}

}  // namespace fewbits::cli
