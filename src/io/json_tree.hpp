#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "fewbits/tensor.hpp"

// The JSON inside tensor files, within the limits of io/limits.hpp. All of these throw Error.
namespace fewbits::detail {

// Not the ordered kind, whose look-ups are linear: a model can have 100,000 tensors.
using Tree = nlohmann::json;

Tree parse_tree(std::string_view text);
std::string tree_text(const Tree& tree);

const Tree::object_t& as_object(const Tree& value, std::string_view what);
const Tree& field(const Tree& object, const char* key);
const std::string& text_field(const Tree& object, const char* key);
/// False if it is missing.
bool flag_field(const Tree& object, const char* key);
Shape sizes_field(const Tree& object, const char* key);

}  // namespace fewbits::detail
