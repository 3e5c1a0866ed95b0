#include <cerrno>
#include <cstdio>
#include <memory>

#include "case/node.hpp"
#include "case/stages.hpp"
#include "case/tensor_entry.hpp"
#include "core/fail.hpp"
#include "core/file_guard.hpp"
#include "core/text.hpp"

namespace fewbits {
namespace detail {
namespace {

constexpr std::size_t kMostStages = 16384;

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

/// The keys that every stage may have.
const diagnosis::Keys& common_keys() {
  static const diagnosis::Keys keys{"name",    "op",     "inputs", "operands",  "accumulate",
                                    "compute", "output", "actual", "reference", "source"};
  return keys;
}

// A setting that would be ignored means that the user expects other arithmetic than is judged.
void refuse_unused_keys(const CaseNode& node, const diagnosis::OpDef& op) {
  const auto refuse = [&](const char* key, const char* advice) {
    if (const CaseNode* entry = node.find(key))
      entry->fail(fmt::format("'{}' has no meaning for {}; {}", key, op.name, advice));
  };
  if (op.multiplies && !op.works_narrow) refuse("compute", "its sums are declared by 'accumulate'");
  if (op.multiplies) return;
  refuse("transpose_b", "remove it");
  refuse("operands", "to round an input, put a 'cast' stage before this one");
  if (!op.sums) refuse("accumulate", "its inner steps are declared by 'compute'");
}

Attribute read_attribute(const CaseNode& entry) {
  if (entry.is<bool>()) return entry.flag();
  if (entry.is<std::int64_t>()) return entry.integer();
  if (entry.is<std::string>()) return entry.text();
  if (!entry.is<CaseNode::List>()) return entry.number();
  std::vector<std::int64_t> integers;
  for (const CaseNode& item : entry.list()) integers.push_back(item.integer());
  return integers;
}

void read_output(const CaseNode& entry, Stage& stage) {
  const std::string& text = entry.text();
  if (same_name(text, "integer")) {
    stage.numbers = Numbers::integers;
  } else if (same_name(text, "fp64") || same_name(text, "float64")) {
    stage.numbers = Numbers::float64;
  } else {
    stage.output = parsed(entry, NumberType::parse);
  }
}

/// All but the checkpoints.
Stage read_stage(const CaseNode& node) {
  diagnosis::Keys keys = common_keys();
  // A misspelt 'name' or 'op' is better named than missed.
  if (node.find("name") == nullptr || node.find("op") == nullptr) {
    for (const CaseNode& entry : node.table()) {
      if (entry.key.size() > 4) keys.emplace_back(entry.key);
    }
    node.check_keys(keys, "a stage");
  }
  Stage stage{.name = node.require("name", "this stage").text()};
  const std::string title = "stage " + quote(stage.name);
  if (const CaseNode* entry = node.find("callback"); entry != nullptr && entry->is<Callback>()) {
    stage.callback = std::get<Callback>(entry->value);
    keys.emplace_back("callback");
  }
  const CaseNode& op_entry = node.require("op", title);
  stage.op = op_entry.text();
  const diagnosis::OpDef& op = *op_entry.locate([&] { return &diagnosis::op_of(stage); });
  if (!stage.callback) stage.op = op.name;
  refuse_unused_keys(node, op);
  for (const diagnosis::Keys& own : {op.attributes, op.named_inputs}) {
    for (const std::string_view key : own) {
      keys.push_back(key);
      if (const CaseNode* entry = node.find(key))
        stage.attributes.emplace(key, read_attribute(*entry));
    }
  }
  node.check_keys(keys, "a stage");

  const CaseNode* inputs =
      op.least_inputs > 0 ? &node.require("inputs", title) : node.find("inputs");
  if (inputs != nullptr) {
    for (const CaseNode& input : inputs->is<std::string>() ? std::span(inputs, 1) : inputs->list())
      stage.inputs.push_back(input.text());
  }
  if (const CaseNode* entry = node.find("operands")) stage.operands = read_operands(*entry);
  if (const CaseNode* entry = node.find("accumulate"))
    stage.accumulate = parsed(*entry, parse_permitted_sums);
  if (const CaseNode* entry = node.find("compute")) stage.compute = parsed(*entry, Format::parse);
  if (const CaseNode* entry = node.find("output")) read_output(*entry, stage);
  if (const CaseNode* entry = node.find("source")) stage.source = entry->text();
  return stage;
}

Shape infer_shape(diagnosis::StageGraphs& graphs, std::size_t index, const CaseNode& node,
                  const Stage& stage) {
  try {
    return graphs.add(index)->shape;
  } catch (const diagnosis::StageError& error) {
    const CaseNode* entry = node.find(error.key());
    (entry != nullptr ? *entry : node).rethrow(error, "stage " + quote(stage.name));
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
  root.check_keys({"version", "must_see", "tensors", "stage"}, "the case");
  const CaseNode* list = root.find("stage");
  if (list != nullptr && list->is<CaseNode::Table>()) {
    list->fail("'stage' must be a list of stages; in TOML, start each with [[stage]]");
  }
  const auto stages = list != nullptr ? list->list() : std::span<const CaseNode>{};
  if (stages.size() > kMostStages) {
    list->fail(fmt::format("there are {} stages, and the limit is {}", stages.size(), kMostStages));
  }

  Case result;
  if (const CaseNode* entry = root.find("must_see")) {
    result.must_see = entry->number();
    entry->locate([&] { check_must_see(result.must_see); });
  }
  for (const CaseNode& node : stages) result.stages.push_back(read_stage(node));
  if (const CaseNode* tensors = root.find("tensors")) {
    for (const CaseNode& entry : tensors->table()) {
      result.tensors.emplace(entry.key,
                             read_tensor_entry(entry, folder, "tensor " + quote(entry.key)));
    }
  }
  diagnosis::StageGraphs graphs(result, {.only_shapes = true});
  for (std::size_t i = 0; i < stages.size(); ++i) {
    Stage& stage = result.stages[i];
    const Shape shape = infer_shape(graphs, i, stages[i], stage);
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
