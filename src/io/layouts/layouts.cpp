#include "io/layouts/layouts.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "core/interrupt.hpp"
#include "format/names.hpp"
#include "io/layouts/foreign.hpp"
#include "io/layouts/layout.hpp"

namespace fewbits::detail {
namespace {

constexpr std::array kLayouts{
    &awq_layout,  &bitsandbytes_layout, &compressed_tensors_layout, &fp8_layout, &gpt_oss_layout,
    &gptq_layout, &mlx_layout,          &modelopt_layout,
};

std::vector<Layout> layouts_for(std::string_view method) {
  std::vector<Layout> layouts;
  for (const auto make : kLayouts) {
    if (Layout layout = make(); std::ranges::count(layout.methods, method) > 0) {
      layouts.push_back(std::move(layout));
    }
  }
  return layouts;
}

/// The number type that gives such codes and scales.
std::string spelled_type(const FileTensor& tensor) {
  const Scheme scheme = scheme_of(tensor);
  NumberType type = named_type(scheme);
  if (type.chooses_scales() || scheme.levels.empty()) return type.to_string();
  Shape block = scheme.levels[0].block;
  if (block.size() > 2) block.erase(block.begin(), block.end() - 2);
  if (block.size() == 2 && block[0] == 1) block.erase(block.begin());
  if (block == Shape{tensor.array.shape.back()}) block = kWholeRow;
  if (tensor.levels[0].numbers.shape.empty()) block = kWholeTensor;
  type.levels.push_back({.block = block});
  if (scheme.has(Level::Role::zero)) type.levels.push_back({Level::Role::zero, block, type.format});
  return type.to_string();
}

/// Takes the scales of the layer's activations, and refuses any further part of its weight.
void take_the_rest(Claim& claim, const StoredNames& names) {
  if (leaf_of(claim.name()) != "weight") return;
  for (const char* leaf : {"input_scale", "input_scale_ub", "input_global_scale", "output_scale",
                           "input_zero_point", "output_zero_point", "activation_scale"}) {
    if (const std::string part = beside(claim.name(), leaf); names.read.contains(part)) {
      claim.take(part);
    }
  }
  const std::string prefix = claim.name() + '_';
  for (auto part = names.read.lower_bound(prefix);
       part != names.read.end() && part->first.starts_with(prefix); ++part) {
    if (!claim.taken().contains(part->first) && module_of(part->first) == module_of(prefix)) {
      fail("{} is no part of that layout", quote(part->first));
    }
  }
}

FileTensor read_claim(const std::string& name, const std::set<std::string>& signs,
                      const StoredNames& names, const std::string& layout,
                      const Layout::Reader& read) {
  Claim claim(names, name);
  for (const std::string& sign : signs) claim.take(sign);
  FileTensor tensor{name, names.read.at(*signs.begin())->array};
  try {
    FileTensor whole = read(claim);
    if (names.has(name) && !claim.taken().contains(name)) fail("it is stored plain as well");
    take_the_rest(claim, names);
    if (whole.type_name.empty()) whole.type_name = spelled_type(whole);
    tensor = std::move(whole);
  } catch (const Error& error) {
    tensor.fault = fmt::format("its {} codes and scales cannot be read: {}", layout, error.what());
    if (names.read.contains(name)) claim.take(name);
  }
  tensor.layout = layout;
  for (const std::string& part : claim.taken()) tensor.parts.push_back(*names.read.at(part));
  tensor.shard = tensor.parts[0].shard;
  return tensor;
}

/// Settings that do not suit the layout are the fault of each tensor that it claims.
Layout::Reader reader_for(const Layout& layout, const Tree& settings) {
  try {
    return layout.reader(settings);
  } catch (const Error& error) {
    return [cause = std::string(error.what())](Claim& /*claim*/) -> FileTensor {
      fail("in the configuration, {}", cause);
    };
  }
}

bool may_need_a_layout(const FileTensor& tensor) {
  return !tensor.is_described && !tensor.is_scale &&
         (may_be_codes(tensor.array.type) || leaf_of(tensor.name).starts_with("weight_scale") ||
          leaf_of(tensor.name) == "scales");
}

}  // namespace

void apply_layouts(TensorFile& file, const Tree& settings) {
  StoredNames names{{}, {file.unread_names.begin(), file.unread_names.end()}};
  for (const FileTensor& tensor : file.tensors) names.read.emplace(tensor.name, &tensor);
  const std::string method = text_setting(settings, "quant_method");

  std::map<std::string, FileTensor> logical;
  std::set<std::string> parts;
  for (const Layout& layout : layouts_for(method)) {
    std::map<std::string, std::set<std::string>> signs;
    for (const FileTensor& tensor : file.tensors) {
      if (tensor.is_described || tensor.is_scale || parts.contains(tensor.name)) continue;
      const auto name = layout.claim(tensor, names, !method.empty());
      if (name && !logical.contains(*name)) signs[*name].insert(tensor.name);
    }
    const Layout::Reader read = reader_for(layout, settings);
    const std::string label(method.empty() ? layout.methods[0] : method);
    for (const auto& [name, stored] : signs) {
      check_interrupt();
      const FileTensor& tensor = logical[name] = read_claim(name, stored, names, label, read);
      for (const FileTensor& part : tensor.parts) parts.insert(part.name);
    }
  }
  if (logical.empty()) return;

  std::erase_if(file.tensors,
                [&](const FileTensor& tensor) { return logical.contains(tensor.name); });
  for (FileTensor& tensor : file.tensors) tensor.is_scale |= parts.contains(tensor.name);
  for (auto& named : logical) file.tensors.push_back(std::move(named.second));
  sort_by_name(file.tensors);
  if (!settings.is_null()) file.settings = tree_text({{"quantization_config", settings}});
}

void apply_layouts(TensorFile& file) {
  const auto carried = file.metadata.extract(kSettingsKey);
  if (std::ranges::none_of(file.tensors, may_need_a_layout)) return mark_foreign_scales(file);
  Tree settings;
  try {
    settings = carried ? quantisation_in(parse_configuration(carried.mapped()))
                       : quantisation_beside(file.path);
  } catch (const FileError&) {
    throw;
  } catch (const Error& error) {
    // Tensors that need no settings can still be read.
    return mark_foreign_scales(file,
                               {fmt::format("its configuration is damaged ({})", error.what())});
  }
  apply_layouts(file, settings);
  if (settings.is_null()) return mark_foreign_scales(file);
  const std::string method = text_setting(settings, "quant_method");
  if (layouts_for(method).empty()) {
    return mark_foreign_scales(
        file, {fmt::format("fewbits has no layout for the quant_method {}", quote(method)), true});
  }
  if (carried) return mark_foreign_scales(file);
  mark_foreign_scales(file, {fmt::format("that does not fit the layout {}", quote(method))});
}

}  // namespace fewbits::detail
