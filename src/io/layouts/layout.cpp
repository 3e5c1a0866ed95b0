#include "io/layouts/layout.hpp"

#include <algorithm>

#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "io/layouts/packed.hpp"
#include "quant/quantized_runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {

std::string_view leaf_of(std::string_view name) { return name.substr(name.rfind('.') + 1); }

std::string_view module_of(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  return name.substr(0, dot == std::string_view::npos ? 0 : dot);
}

std::string beside(std::string_view name, std::string_view leaf) {
  return std::string(name.substr(0, name.rfind('.') + 1)).append(leaf);
}

std::optional<std::string> stem_of(std::string_view name, std::string_view ending) {
  if (!name.ends_with(ending)) return {};
  return std::string(name.substr(0, name.size() - ending.size()));
}

void require_shape(const std::string& part, const Shape& given, const Shape& wanted) {
  if (given == wanted) return;
  fail("{} should have shape {}, but has {}", quote(part), shape_text(wanted), shape_text(given));
}

const StoredArray& Claim::take(const std::string& part) {
  if (stored_.absent.contains(part)) fail("{} lies in a shard that is missing", quote(part));
  const auto found = stored_.read.find(part);
  if (found == stored_.read.end()) fail("{} is missing", quote(part));
  taken_.insert(part);
  return found->second->array;
}

const StoredArray& Claim::take_words(const std::string& part, std::size_t bytes) {
  const StoredArray& array = take(part);
  if (array.type.is_real() || array.type.form != StoredType::Form::plain ||
      array.type.element.bytes != bytes || array.shape.size() < 2) {
    fail("{} should be a matrix of {}-bit integers, but is {} {}", quote(part), 8 * bytes,
         array.type.to_string(), shape_text(array.shape));
  }
  return array;
}

Tensor Claim::take_integers(const std::string& part, const Shape& shape) {
  const StoredArray& array = take(part);
  require_shape(part, array.shape, shape);
  const Tensor stored = array.open();
  const auto is_wide = [](double value) { return value < INT32_MIN || value > INT32_MAX; };
  if (array.type.is_real() || find_first(stored, is_wide)) {
    fail("{} should hold integers that fit 32 bits", quote(part));
  }
  Tensor integers(ElementType::of<std::int32_t>(), shape);
  const auto values = integers.values<std::int32_t>();
  std::vector<double> wide(values.size());
  load_doubles(stored, 0, wide.size(), wide.data());
  std::ranges::transform(wide, values.begin(),
                         [](double value) { return static_cast<std::int32_t>(value); });
  evict(array);
  return integers;
}

StoredArray Claim::take_numbers(const std::string& part) {
  const StoredArray& array = take(part);
  if (array.type == StoredType{ElementType::of<std::uint8_t>()}) {
    return as_format(array, Format::e8m0());
  }
  if (array.type.element.kind != ElementType::Kind::coded ||
      array.type.form != StoredType::Form::plain) {
    fail("{} holds {}, which cannot be scales", quote(part), array.type.to_string());
  }
  return array;
}

void Claim::add_level(FileTensor& tensor, Level::Role role, const Shape& block,
                      const std::string& part, StoredArray numbers) {
  const Shape& shape = tensor.array.shape;
  if (element_count(shape) == 0) return;
  if (block.size() > shape.size() || std::ranges::count(block, 0) > 0) {
    fail("blocks of {} do not fit its shape {}", shape_text(block), shape_text(shape));
  }
  Shape extents = block.empty() ? shape : block;
  extents.insert(extents.begin(), shape.size() - extents.size(), 1);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (extents[axis] == Level::kWholeAxis) extents[axis] = shape[axis];
  }
  const Shape grid = block_counts(shape, extents);
  if (block.empty() && element_count(numbers.shape) == 1 && !numbers.read) {
    numbers.shape.clear();
  } else {
    require_shape(part, numbers.shape, grid);
  }
  tensor.levels.push_back({role, std::move(extents), std::move(numbers)});
}

void Claim::take_level(FileTensor& tensor, Level::Role role, const Shape& block,
                       const std::string& part) {
  add_level(tensor, role, block, part, take_numbers(part));
}

void Claim::take_group_index(FileTensor& tensor, const std::string& part) {
  const Tensor index = take_integers(part, {tensor.array.shape.back()});
  const auto groups = index.values<const std::int32_t>();
  // compressed-tensors fills an index that it does not use with -1.
  if (tensor.levels.empty() || std::ranges::count(groups, -1) == std::ssize(groups)) return;
  const std::size_t length = tensor.levels[0].block.back();
  const std::size_t count = ceil_div(groups.size(), length);
  for (std::size_t column = 0; column < groups.size(); ++column) {
    const auto group = static_cast<std::size_t>(groups[column]);
    if (group >= count) {
      fail("{} has {} at [{}], but there are {} groups", quote(part), groups[column], column,
           count);
    }
    if (group != column / length) tensor.grouping = Grouping::index;
  }
  if (tensor.grouping == Grouping::index) tensor.group_index = index;
}

std::optional<std::string> claim_qweight(const FileTensor& stored, const StoredNames& /*names*/,
                                         bool /*is_configured*/) {
  const std::string_view leaf = leaf_of(stored.name);
  if (leaf != "qweight" && leaf != "qzeros" && leaf != "g_idx") return {};
  return beside(stored.name, "weight");
}

}  // namespace fewbits::detail
