#include <algorithm>
#include <cctype>
#include <fstream>
#include <set>

#include "case/stages.hpp"
#include "core/fail.hpp"
#include "core/output_file.hpp"
#include "core/output_folder.hpp"
#include "core/text.hpp"
#include "fewbits/io.hpp"

namespace fewbits {
namespace detail {
namespace {

constexpr std::size_t kLongestStem = 100;
constexpr const char* kCaseName = "case.toml";
constexpr std::string_view kWrittenMark = "# Written by fewbits, which may write over this case.";

bool is_plain(unsigned char letter) {
  return letter < 0x80 && (std::isalnum(letter) != 0 || letter == '_' || letter == '-');
}

std::string toml_text(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    const bool special = code < 0x20 || code == 0x7F || letter == '"' || letter == '\\';
    quoted += special ? fmt::format("\\u{:04X}", code) : std::string(1, letter);
  }
  return quoted + '"';
}

std::string toml_key(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, is_plain) ? std::string(name) : toml_text(name);
}

/// Only the files of a case that we wrote ourselves make way for a new one.
OutputFolder::Replaceable files_of_earlier_case(const std::filesystem::path& folder) {
  std::ifstream file(folder / kCaseName);
  std::string text;
  if (!std::getline(file, text) || !text.ends_with(kWrittenMark)) return {};
  std::getline(file, text, '\0');
  return [text](const std::string& name) {
    return name == kCaseName || text.find(toml_text(name)) != std::string::npos;
  };
}

/// Saves tensors under file names that are safe, and distinct where letter case does not count.
class TensorFiles {
 public:
  explicit TensorFiles(OutputFolder& folder) : folder_(&folder) {}

  /// Returns the file's name as a TOML text.
  std::string add(std::string_view name, std::string_view role, const CaseTensor& tensor) {
    std::string stem(name.substr(0, kLongestStem));
    std::ranges::replace_if(stem, [](char letter) { return !is_plain(letter); }, '_');
    std::string file = stem + std::string(role);
    for (int copy = 2; file.empty() || !taken_.insert(normalised(file)).second; ++copy) {
      file = fmt::format("{}-{}{}", stem, copy, role);
    }
    const auto* plain = std::get_if<Tensor>(&tensor);
    file += plain != nullptr && numpy_has(plain->type) ? ".npy" : ".safetensors";
    save(folder_->add(file), std::visit([](const auto& held) { return Operand(held); }, tensor));
    return toml_text(file);
  }

 private:
  static bool numpy_has(const ElementType& type) {
    return type.kind != ElementType::Kind::coded || type.format == Format::fp32() ||
           type.format == Format::fp16();
  }

  OutputFolder* folder_;
  std::set<std::string> taken_;
};

/// TOML tells a float from an integer by its spelling.
std::string toml_number(double value) {
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".ein") == std::string::npos ? text + ".0" : text;
}

std::string attribute_text(const Attribute& attribute) {
  if (const auto* text = std::get_if<std::string>(&attribute)) return toml_text(*text);
  if (const auto* number = std::get_if<double>(&attribute)) return toml_number(*number);
  if (const auto* flag = std::get_if<bool>(&attribute)) return fmt::format("{}", *flag);
  if (const auto* integer = std::get_if<std::int64_t>(&attribute))
    return fmt::format("{}", *integer);
  return fmt::format("[{}]", detail::joined(std::get<std::vector<std::int64_t>>(attribute)));
}

std::string tensor_text(std::string_view name, const CaseTensor& tensor, TensorFiles& files) {
  const auto* plain = std::get_if<Tensor>(&tensor);
  const bool is_number =
      plain != nullptr && plain->rank() == 0 && plain->type == ElementType::of<double>();
  return is_number ? toml_number(diagnosis::to_doubles(*plain)[0]) : files.add(name, "", tensor);
}

std::string stage_text(const Stage& stage, TensorFiles& files) {
  if (stage.callback) {
    fail("{}{} is not an op of case files, so this case cannot be saved",
         stage.source.empty() ? "" : printable(stage.source) + ": ", quote(stage.op));
  }
  std::string text = "\n[[stage]]\n";
  const auto add = [&](std::string_view key, std::string_view value) {
    text += fmt::format("{} = {}\n", key, value);
  };
  std::vector<std::string> inputs(stage.inputs.size());
  std::ranges::transform(stage.inputs, inputs.begin(), toml_text);
  add("name", toml_text(stage.name));
  add("op", toml_text(stage.op));
  add("inputs", fmt::format("[{}]", detail::joined(inputs)));
  for (const auto& [key, attribute] : stage.attributes) add(key, attribute_text(attribute));
  const diagnosis::OpDef& op = diagnosis::op_of(stage);
  if (op.multiplies) {
    const std::string a = toml_text(stage.operands.a.to_string());
    const std::string b = toml_text(stage.operands.b.to_string());
    add("operands", a == b ? a : fmt::format("[{}, {}]", a, b));
  }
  if (op.multiplies || op.sums) add("accumulate", toml_text(stage.accumulate.to_string()));
  if (stage.compute && (!op.multiplies || op.works_narrow))
    add("compute", toml_text(stage.compute->to_string()));
  add("output", toml_text(stage.numbers == Numbers::floats
                              ? stage.output.to_string()
                              : (stage.numbers == Numbers::integers ? "integer" : "fp64")));
  if (!stage.source.empty()) add("source", toml_text(stage.source));
  if (stage.actual) add("actual", files.add(stage.name, ".actual", *stage.actual));
  if (stage.reference) add("reference", files.add(stage.name, ".reference", *stage.reference));
  return text;
}

}  // namespace
}  // namespace detail

std::filesystem::path write_case(const Case& input, const std::filesystem::path& folder) {
  validate(input);
  detail::OutputFolder output(folder, detail::files_of_earlier_case(folder));
  detail::TensorFiles files(output);
  std::string text = fmt::format("version = {}  {}\n", detail::kCaseVersion, detail::kWrittenMark);
  if (input.must_see != kMustSee)
    text += fmt::format("must_see = {}\n", detail::toml_number(input.must_see));
  text += "\n[tensors]\n";
  for (const auto& [name, tensor] : input.tensors) {
    text +=
        fmt::format("{} = {}\n", detail::toml_key(name), detail::tensor_text(name, tensor, files));
  }
  for (const Stage& stage : input.stages) text += detail::stage_text(stage, files);
  if (text.size() > detail::kLargestCaseFile)
    detail::fail("a case file has at most 1 MiB, and these {} stages need more",
                 input.stages.size());
  detail::write_file(output.add(detail::kCaseName), text);
  output.commit();
  return folder / detail::kCaseName;
}

}  // namespace fewbits
