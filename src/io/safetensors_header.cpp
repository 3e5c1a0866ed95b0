#include "io/safetensors_header.hpp"

#include "core/fail.hpp"
#include "io/json_tree.hpp"

namespace fewbits::detail {
namespace {

std::map<std::string, std::string> texts_of(const Tree& object, std::string_view what) {
  std::map<std::string, std::string> texts;
  for (const auto& [key, value] : as_object(object, what)) {
    if (!value.is_string()) fail("in {}, the value of {} must be a text", what, quote(key));
    texts.emplace(key, value.get<std::string>());
  }
  return texts;
}

HeaderEntry header_entry(const Tree& tree) {
  const Shape offsets = sizes_field(tree, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) fail("'data_offsets' must be [begin, end]");
  return {text_field(tree, "dtype"), sizes_field(tree, "shape"), offsets[0], offsets[1]};
}

}  // namespace

SafetensorsHeader parse_safetensors_header(std::string_view text) {
  const Tree tree = parse_tree(text);
  SafetensorsHeader header;
  for (const auto& named : as_object(tree, "the header")) {
    if (named.first != kMetadataKey) {
      header.tensors[named.first] =
          in_context(quote(named.first), [&] { return header_entry(named.second); });
    } else if (!named.second.is_null()) {
      header.metadata = texts_of(named.second, kMetadataKey);
    }
  }
  return header;
}

std::string safetensors_header_text(const SafetensorsHeader& header) {
  Tree tree = Tree::object();
  if (!header.metadata.empty()) tree[std::string(kMetadataKey)] = header.metadata;
  for (const auto& [name, entry] : header.tensors) {
    Tree& item = tree[name];
    item["dtype"] = entry.dtype;
    item["shape"] = entry.shape;
    item["data_offsets"] = Shape{entry.begin, entry.end};
  }
  return tree_text(tree);
}

std::map<std::string, std::string> parse_shard_index(std::string_view text) {
  const Tree tree = parse_tree(text);
  if (!tree.contains("weight_map")) {
    fail("it has no 'weight_map', so it is not an index such as model.safetensors.index.json");
  }
  return texts_of(tree["weight_map"], "'weight_map'");
}

}  // namespace fewbits::detail
