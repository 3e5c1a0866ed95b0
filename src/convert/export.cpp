#include "convert/export.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "cast/caster.hpp"
#include "convert/fused_layers.hpp"
#include "convert/layer_roles.hpp"
#include "convert/patterns.hpp"
#include "core/fail.hpp"
#include "core/float_flags.hpp"
#include "core/interrupt.hpp"
#include "core/output_folder.hpp"
#include "io/configuration.hpp"
#include "io/layouts/compressed_tensors_writer.hpp"
#include "io/layouts/layout.hpp"
#include "io/layouts/native.hpp"
#include "io/open.hpp"
#include "io/slab_cast.hpp"
#include "quant/magnitudes.hpp"

namespace fewbits {
namespace detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfigurationFile = "config.json";
constexpr const char* kIndexFile = "model.safetensors.index.json";

void require_empty_target(const fs::path& folder) {
  std::error_code unknown;
  if (!fs::exists(folder.empty() ? "." : folder, unknown)) return;
  if (fs::is_directory(folder, unknown) && fs::is_empty(folder, unknown)) return;
  fail("{} exists and is not an empty folder; export writes only to a new or empty one",
       quote(folder.string()));
}

Tree configuration_of(const TensorFile& source) {
  const fs::path path = source.path.parent_path() / kConfigurationFile;
  if (!source.tensors.empty() && source.tensors[0].layout == kGgufLayout) {
    fail(
        "{} is GGUF, whose tensors have other names and row orders than transformers expects; "
        "export the model that it was made from",
        quote(source.path.string()));
  }
  if (std::error_code ignored; !fs::exists(path, ignored)) {
    fail(
        "there is no {} beside {}, and a model does not load without one; cast converts a lone "
        "file",
        kConfigurationFile, quote(source.path.string()));
  }
  Tree configuration = read_configuration(path);
  const Tree settings = quantisation_in(configuration);
  if (settings.contains("transform_config") && !settings["transform_config"].empty()) {
    fail("{} has a 'transform_config', whose rotations an export would lose", quote(path.string()));
  }
  return configuration;
}

/// The type of the model's unquantised tensors.
Format dtype_of(const Tree& configuration) {
  const std::string name =
      text_setting(configuration, "dtype", text_setting(configuration, "torch_dtype"));
  if (name.empty() && configuration.contains("text_config"))
    return dtype_of(configuration["text_config"]);
  if (name == "float16") return Format::fp16();
  return name == "bfloat16" ? Format::bf16() : Format::fp32();
}

/// The tokenizer, the generation settings, custom code and the licence.
bool goes_along(const fs::path& file) {
  constexpr std::array<std::string_view, 8> kEndings{".json",     ".txt", ".model", ".jinja",
                                                     ".tiktoken", ".spm", ".py",    ".vocab"};
  const std::string name = file.filename().string();
  if (name == kConfigurationFile || name.starts_with('.') || name.ends_with(".index.json") ||
      holds_quantisation(file)) {
    return false;
  }
  return std::ranges::count(kEndings, ending_of(file)) > 0 || name.starts_with("tokenizer") ||
         name.starts_with("LICENSE") || name.starts_with("NOTICE");
}

class Exporter {
 public:
  Exporter(TensorFile source, const NumberType& to, const Progress& progress)
      : source_(std::move(source)),
        configuration_(configuration_of(source_)),
        to_(to),
        layout_(to, dtype_of(configuration_)),
        progress_(source_, progress) {
    to_.rounding = with_seed(to_.rounding);
    result_.to = to_.to_string();
    if (quantisation_beside(source_.path).is_null()) return;
    const std::size_t dropped = std::erase_if(source_.tensors, [](const FileTensor& tensor) {
      return is_quantisation_parameter(tensor.name);
    });
    if (dropped == 0) return;
    result_.notes.push_back(
        fmt::format("Dropped {} of the source's own quantisation.", counted(dropped, "scale")));
  }

  void choose(const NamePatterns& patterns) {
    // A tied head is in no file, yet skip lists name it.
    TensorFile known{{{"lm_head.weight", {}}}};
    for (const FileTensor& tensor : source_.tensors) known.tensors.push_back({tensor.name, {}});
    patterns.check_against(known);

    std::set<std::string> reasons;
    for (const FileTensor& tensor : source_.tensors) {
      std::string left(role_of(tensor, configuration_));
      if (left.empty() && !patterns.chooses(tensor.name)) left = "skipped";
      if (left.empty() && tensor.array.shape[1] % layout_.width_step() != 0) {
        left = fmt::format("width not a multiple of {}", layout_.width_step());
      }
      reasons.insert(left);
      result_.tensors.push_back({tensor.name, tensor.array.shape, type_text(tensor), left});
    }
    if (!reasons.contains("")) {
      fail("{} has no layer to quantise; its tensors are: {}", quote(source_.path.string()),
           detail::joined(reasons, "; "));
    }
    note_split_fusions();
  }

  Export write(const fs::path& path) {
    OutputFolder folder(path);
    const auto add = [&](const std::string& name) {
      result_.files.push_back(name);
      return folder.add(name);
    };
    find_reaches();
    // The source's shards are kept, since someone chose their size.
    std::map<std::string, std::vector<std::size_t>> shards;
    for (std::size_t i = 0; i < source_.tensors.size(); ++i) {
      shards[source_.tensors[i].shard].push_back(i);
    }
    for (std::size_t number = 0; const auto& shard : shards) {
      const std::string name = shards.size() == 1 ? "model.safetensors"
                                                  : fmt::format("model-{:05}-of-{:05}.safetensors",
                                                                ++number, shards.size());
      write_shard(add(name), shard.second);
    }
    if (shards.size() > 1) {
      index_["metadata"]["total_size"] = tensor_bytes_;
      write_file(add(kIndexFile), configuration_text(index_));
    }
    for (const fs::path& file : companions()) {
      write_file(add(file.filename().string()), read_bytes(file, Access::read_only).text());
    }
    remove_quantisation(configuration_);
    configuration_["quantization_config"] = layout_.settings(ignored_modules());
    write_file(add(kConfigurationFile), configuration_text(configuration_));
    check_interrupt_now();
    folder.commit();
    return result_;
  }

 private:
  [[nodiscard]] bool is_cast(std::size_t i) const { return result_.tensors[i].left.empty(); }

  void note_split_fusions() {
    std::map<std::string, std::set<bool>> fates;
    for (const ExportedTensor& tensor : result_.tensors) {
      const std::string fused = fused_name(tensor.name);
      if (fused.empty()) continue;
      fates[fused].insert(tensor.left.empty());
      if (fates[fused].size() == 1) continue;
      result_.notes.push_back(fmt::format(
          "vLLM fuses layers into {}, and needs all or none of them skipped.", quote(fused)));
      return;
    }
  }

  /// vLLM keeps one NVFP4 tensor scale for the layers that it fuses.
  [[nodiscard]] std::string reach_name(const std::string& name) const {
    const std::string fused = to_.has_coded_scales() ? fused_name(name) : "";
    return fused.empty() ? name : fused;
  }

  void find_reaches() {
    for (std::size_t i = 0; to_.has_tensor_scale() && i < source_.tensors.size(); ++i) {
      if (!is_cast(i)) continue;
      const FileTensor& tensor = source_.tensors[i];
      Reach& reach = reaches_[reach_name(tensor.name)].of_tensor;
      const SlabReader reader(tensor);
      reader.for_each([&](const Slab& slab) { reach.add(reach_of(reader.values(slab), to_)); });
      progress_.add(0, tensor.name);
    }
  }

  /// A tensor that is left keeps its bytes, unless only its scales or format give them a meaning.
  [[nodiscard]] FileTensor left_plan(const FileTensor& tensor) const {
    const StoredType& type = tensor.array.type;
    if (!needs_native_layout(tensor) && !(type.is_real() && type.element.bytes == 1)) return tensor;
    return {tensor.name, {{ElementType::coded(dtype_of(configuration_))}, tensor.array.shape}};
  }

  void write_shard(const fs::path& path, const std::vector<std::size_t>& members) {
    TensorFile plan{{}, {{"format", "pt"}}};
    for (const std::size_t i : members) {
      const FileTensor& tensor = source_.tensors[i];
      for (FileTensor& part : is_cast(i) ? layout_.plan(tensor.name, tensor.array.shape)
                                         : std::vector{left_plan(tensor)}) {
        part.is_described = false;
        index_["weight_map"][part.name] = path.filename().string();
        tensor_bytes_ += stored_bytes(part);
        plan.tensors.push_back(std::move(part));
      }
    }
    TensorWriter writer(path, plan);
    for (const std::size_t i : members) {
      const FileTensor& tensor = source_.tensors[i];
      in_context(label_of(tensor),
                 [&] { is_cast(i) ? write_cast(tensor, writer) : write_left(tensor, writer); });
    }
    result_.bytes += writer.commit();
  }

  void write_cast(const FileTensor& tensor, TensorWriter& writer) {
    const Shape& shape = tensor.array.shape;
    const Reaches& reaches = reaches_[reach_name(tensor.name)];
    const std::uint64_t first_draw = progress_.done();
    CompressedSink sink(layout_, writer, tensor.name, shape);
    const SlabReader reader(tensor);
    const auto cast_rows = [&](const Slab& slab) {
      const Tensor values = reader.values(slab);
      if (!std::isfinite(largest_magnitude(values, {}))) {
        fail("it holds NaN or infinity, which would spoil the model's output");
      }
      sink.append(cast_slab(values, slab, shape, to_, reaches, first_draw));
      progress_.add(slab.size(), tensor.name);
    };
    reader.for_each(cast_rows, {common_block({&to_, 1}, shape)[0], shape[1]});
  }

  void write_left(const FileTensor& tensor, TensorWriter& writer) {
    const StoredType type = left_plan(tensor).array.type;
    const SlabReader reader(tensor);
    reader.for_each([&](const Slab& slab) {
      Tensor elements = reader.values(slab);
      if (elements.type != type.element) elements = rounded_codes(elements, type.element.format);
      writer.sink(tensor.name).append(elements);
      progress_.add(slab.size(), tensor.name);
    });
  }

  [[nodiscard]] std::set<fs::path> companions() const {
    std::set<fs::path> files;
    const fs::path folder = source_.path.parent_path();
    std::error_code code;
    for (const auto& entry : fs::directory_iterator(folder.empty() ? "." : folder, code)) {
      if (std::error_code broken; entry.is_regular_file(broken) && goes_along(entry.path())) {
        files.insert(entry.path());
      }
    }
    if (code) throw FileError("cannot list " + quote(folder.string()), code);
    return files;
  }

  /// Every module that may be a linear layer, and has kept its weight.
  [[nodiscard]] std::vector<std::string> ignored_modules() const {
    std::vector<std::string> modules = tied_heads(configuration_);
    for (const ExportedTensor& tensor : result_.tensors) {
      const std::string module(module_of(tensor.name));
      if (!tensor.left.empty() && tensor.shape.size() == 2 && leaf_of(tensor.name) == "weight" &&
          module != modules[0]) {
        modules.push_back(module);
      }
    }
    return modules;
  }

  TensorFile source_;
  Tree configuration_;
  NumberType to_;
  CompressedType layout_;
  ProgressCounter progress_;
  std::map<std::string, Reaches> reaches_;
  Tree index_;
  std::size_t tensor_bytes_ = 0;
  Export result_;
};

}  // namespace

Export export_with_progress(const fs::path& model, const fs::path& folder, const NumberType& to,
                            const ExportOptions& options, const Progress& progress) {
  const DefaultFloatFlags flags;
  require_empty_target(folder);
  TensorFile source = open_tensors({model}, {}, Access::read_only);
  if (const std::string name = source.path.filename().string();
      !source.is_sharded && name.find("-of-0") != std::string::npos &&
      !name.ends_with("-of-00001.safetensors") && !name.ends_with(".gguf")) {
    fail("{} is one shard of a model; name its folder", quote(model.string()));
  }
  Exporter exporter(std::move(source), to, progress);
  exporter.choose({.skip = options.skip});
  return exporter.write(folder);
}

}  // namespace detail

Export export_model(const std::filesystem::path& model, const std::filesystem::path& folder,
                    const NumberType& to, const ExportOptions& options) {
  return detail::export_with_progress(model, folder, to, options, {});
}

}  // namespace fewbits
