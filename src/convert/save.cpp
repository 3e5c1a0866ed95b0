#include "convert/convert.hpp"
#include "core/float_flags.hpp"
#include "fewbits/io.hpp"
#include "quant/quantized_runs.hpp"

namespace fewbits {
namespace {

using detail::FileTensor;

detail::StoredArray coded(Tensor codes, const Format& format) {
  codes.type = ElementType::coded(format);
  return detail::array_over(codes);
}

bool has_levels(const Quantized& tensor) {
  if (tensor.codes().size() == 0) return false;
  if (tensor.levels().size() > 1 || tensor.scales().rank() > 0 ||
      tensor.scale_format() != Format::fp32()) {
    return true;
  }
  return Tensor::copy_of(tensor.scales()).values<float>()[0] != 1;
}

FileTensor quantized_source(const std::string& name, const Quantized& tensor) {
  FileTensor source{name, coded(tensor.codes(), tensor.format())};
  source.is_final = true;
  if (!has_levels(tensor)) return source;
  for (const Level& level : tensor.scheme().levels) {
    Tensor numbers = Tensor::copy_of(tensor.levels()[source.levels.size()]);
    if (numbers.rank() > 0) numbers.shape = detail::block_counts(tensor.shape(), level.block);
    source.levels.push_back({level.role, level.block, coded(numbers, level.format)});
  }
  return source;
}

std::optional<detail::TargetType> target_of(const SaveOptions& options) {
  if (!options.type) return std::nullopt;
  return detail::TargetType{options.type};
}

}  // namespace

FileTensor detail::source_of(const std::string& name, const Operand& tensor) {
  const DefaultFloatFlags flags;
  if (const auto* quantized = std::get_if<Quantized>(&tensor)) {
    return quantized_source(name, quantized->as_tiles());
  }
  const auto& view = std::get<TensorView>(tensor);
  MutableView unowned(const_cast<std::byte*>(view.data), view.type, view.shape);
  unowned.strides = view.strides;
  unowned.byte_swapped = view.byte_swapped;
  return {name, array_over(Tensor(unowned, nullptr))};
}

void save(const std::filesystem::path& path, const Operand& tensor, const SaveOptions& options) {
  detail::convert({{detail::source_of("", tensor)}, {}, false}, path, {target_of(options)});
}

void save(const std::filesystem::path& path, const std::map<std::string, Operand>& tensors,
          const SaveOptions& options) {
  detail::TensorFile file;
  for (const auto& [name, tensor] : tensors)
    file.tensors.push_back(detail::source_of(name, tensor));
  detail::convert(file, path, {target_of(options)});
}

}  // namespace fewbits
