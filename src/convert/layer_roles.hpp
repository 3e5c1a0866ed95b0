#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/json_tree.hpp"
#include "io/stored.hpp"

// What a tensor is for, as far as the names of transformers' models tell. A checkpoint does not
// hold its modules' classes.
namespace fewbits::detail {

/// What it is if not the weight of an ordinary linear layer, such as "embedding". Otherwise empty.
std::string_view role_of(const FileTensor& tensor, const Tree& configuration);

inline constexpr std::string_view kOutputHead = "output head";

/// Targets for the output heads that share the embedding's weights, and so are in no file.
std::vector<std::string> tied_heads(const Tree& configuration);

/// Scales of weights, activations or the key-value cache.
bool is_quantisation_parameter(const std::string& name);

}  // namespace fewbits::detail
