#include <cerrno>
#include <cstdio>
#include <memory>

#include "case/model.hpp"
#include "case/node.hpp"
#include "case/tensor_entry.hpp"
#include "core/fail.hpp"
#include "core/file_guard.hpp"
#include "core/text.hpp"

namespace fewbits {
namespace detail {
namespace {

constexpr std::size_t kLargestCaseFile = std::size_t{1} << 20;
constexpr std::size_t kMostStages = 4096;

std::string read_text(const std::filesystem::path& path) {
  FileGuard::reads(path, "the case file");
  const auto refused = [&] {
    const std::error_code code(errno, std::generic_category());
    return FileError(fmt::format("cannot read {}", printable(path.string())), code);
  };
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"),
                                                             &std::fclose);
  if (!file) throw refused();
  std::string text(kLargestCaseFile + 1, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (std::ferror(file.get()) != 0) throw refused();
  if (text.size() > kLargestCaseFile) {
    fail("{}: a case file is a TOML text of at most 1 MiB, and this file is larger",
         printable(path.string()));
  }
  return text;
}

template <class Parse>
auto parsed(const CaseNode& node, const Parse& parse) {
  const std::string& text = node.text();
  return node.locate([&] { return parse(text); });
}

OperandTypes read_operands(const CaseNode& node) {
  if (!node.is<CaseNode::List>()) return parsed(node, NumberType::parse);
  const auto pair = node.list();
  if (pair.empty() || pair.size() > 2) node.fail("'operands' is one number type, or a list of two");
  return {parsed(pair.front(), NumberType::parse), parsed(pair.back(), NumberType::parse)};
}

// A setting that would be ignored means that the user expects other arithmetic than is judged.
void refuse_unused_keys(const CaseNode& node, const Stage& stage) {
  const auto refuse = [&](const char* key, const char* advice) {
    if (const CaseNode* entry = node.find(key)) {
      entry->fail(fmt::format("'{}' has no meaning for {}; {}", key, op_name(stage), advice));
    }
  };
  if (stage.op == Op::matmul) {
    refuse("compute", "its sums are declared by 'accumulate'");
  } else {
    refuse("transpose_b", "remove it");
    refuse("operands", "to round an input, put a 'cast' stage before this one");
    refuse("accumulate", "its inner steps are declared by 'compute'");
  }
}

/// All but the checkpoints.
Stage read_stage(const CaseNode& node) {
  node.check_keys({"name", "op", "inputs", "transpose_b", "operands", "accumulate", "compute",
                   "output", "actual", "reference"},
                  "a stage");
  Stage stage{.name = node.require("name", "this stage").text()};
  const std::string title = "stage " + quote(stage.name);
  parsed(node.require("op", title), [&](const std::string& text) { parse_op(text, stage); });
  refuse_unused_keys(node, stage);
  const CaseNode& inputs = node.require("inputs", title);
  for (const CaseNode& input : inputs.is<std::string>() ? std::span(&inputs, 1) : inputs.list()) {
    stage.inputs.push_back(input.text());
  }
  if (const CaseNode* entry = node.find("transpose_b")) stage.transpose_b = entry->flag();
  if (const CaseNode* entry = node.find("operands")) stage.operands = read_operands(*entry);
  if (const CaseNode* entry = node.find("accumulate")) {
    stage.accumulate = parsed(*entry, Accumulator::parse);
  }
  if (const CaseNode* entry = node.find("compute")) stage.compute = parsed(*entry, Format::parse);
  if (const CaseNode* entry = node.find("output")) stage.output = parsed(*entry, NumberType::parse);
  return stage;
}

Shape infer_shape(ShapeInference& inference, const CaseNode& node, const Stage& stage) {
  try {
    return inference.add(stage);
  } catch (const StageError& error) {
    node.require(error.key(), "this stage").rethrow(error, "stage " + quote(stage.name));
  }
}

std::optional<CaseTensor> read_checkpoint(const CaseNode& node, const char* key, const Stage& stage,
                                          const Shape& shape, const std::filesystem::path& folder) {
  const CaseNode* entry = node.find(key);
  if (entry == nullptr) return {};
  const std::string context = fmt::format("stage {}: {}", quote(stage.name), key);
  CaseTensor tensor = read_tensor_entry(*entry, folder, context, &shape);
  entry->locate([&] { check_checkpoint(shape_of(tensor), shape); }, context);
  return tensor;
}

// Before anything else, since a later version may have keys that this one does not know.
void check_version(const CaseNode& root) {
  const CaseNode* version = root.find("version");
  if (version != nullptr && version->integer() != kCaseVersion) {
    version->fail(fmt::format("this fewbits reads cases of version {}, not {}", kCaseVersion,
                              version->integer()));
  }
}

}  // namespace

Case build_case(const CaseNode& root, const std::filesystem::path& folder) {
  check_version(root);
  root.check_keys({"version", "tensors", "stage"}, "the case");
  const CaseNode* list = root.find("stage");
  if (list != nullptr && list->is<CaseNode::Table>()) {
    list->fail("'stage' must be a list of stages; in TOML, start each with [[stage]]");
  }
  const auto stages = list != nullptr ? list->list() : std::span<const CaseNode>{};
  if (stages.size() > kMostStages) {
    list->fail(fmt::format("there are {} stages, and the limit is {}", stages.size(), kMostStages));
  }

  Case result;
  for (const CaseNode& node : stages) result.stages.push_back(read_stage(node));
  if (const CaseNode* tensors = root.find("tensors")) {
    for (const CaseNode& entry : tensors->table()) {
      result.tensors.emplace(entry.key,
                             read_tensor_entry(entry, folder, "tensor " + quote(entry.key)));
    }
  }
  ShapeInference inference(result);
  for (std::size_t i = 0; i < stages.size(); ++i) {
    Stage& stage = result.stages[i];
    const Shape shape = infer_shape(inference, stages[i], stage);
    stage.actual = read_checkpoint(stages[i], "actual", stage, shape, folder);
    stage.reference = read_checkpoint(stages[i], "reference", stage, shape, folder);
  }
  (stages.empty() ? root : stages.back()).locate([&] { check_stages(result.stages); });
  return result;
}

}  // namespace detail

Case read_case(const std::filesystem::path& path) {
  std::error_code unknown;
  const auto file = std::filesystem::is_directory(path, unknown) ? path / "case.toml" : path;
  const detail::CaseNode root =
      detail::parse_toml(detail::read_text(file), detail::printable(file.string()));
  if (root.find("version") == nullptr) {
    root.fail(fmt::format("a case file starts with the line 'version = {}'", detail::kCaseVersion));
  }
  return detail::build_case(root, file.parent_path());
}

}  // namespace fewbits
