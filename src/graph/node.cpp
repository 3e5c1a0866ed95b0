#include "graph/node.hpp"

#include "cast/caster.hpp"
#include "core/text.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

constexpr std::size_t kMostAxesOfNode = 32;

/// Integers that a 16-bit float holds count as such; wider ones are rounded like any wide input.
void describe_leaf(Node& node) {
  const ElementType& type = node.value.type;
  node.is_data = !type.is_integer() && node.size() > 1;
  if (type.kind == ElementType::Kind::coded) node.holds = type.format;
  const bool is_byte = type.is_integer() && type.bytes == 1;
  // A checkpoint is taken to be as narrow as declared, whatever type its dump has.
  if (node.rounding && node.rounding->is_plain()) {
    node.digits = Precision::of(node.rounding->format());
    return;
  }
  node.digits = node.holds ? Precision::of(*node.holds)
                           : (is_byte ? Precision::of(Format::bf16()) : Precision::exact());
}

/// What an op that only moves or selects values inherits.
void inherit(Node& node) {
  const bool picks = node.op->family == Family::movement && !node.is("concat");
  const std::span sources(node.inputs.data(), picks ? std::min<std::size_t>(1, node.inputs.size())
                                                    : node.inputs.size());
  node.digits = sources.empty() ? Precision::exact() : Precision{0, 0};
  for (const Ref& source : sources) {
    // Constants, such as a mask's, do not call for another rounding of all the rest.
    if (source->digits.man > node.digits.man && (picks || !source->constant()))
      node.digits = source->digits;
  }
  if (!picks || sources.empty()) return;
  node.holds = sources[0]->holds;
  node.is_in_format = sources[0]->is_in_format;
}

std::uint64_t grid_of(const Node& node) {
  if (node.op->family == Family::movement && node.inputs.size() == 1) return node.inputs[0]->grid;
  for (std::size_t slot = 0;
       slot < 2 && node.inputs.size() == 2 && node.op->family == Family::elementwise; ++slot) {
    const std::optional<double> constant = node.inputs[1 - slot]->constant();
    int exponent = 0;
    const bool scales = node.is("mul") || (node.is("div") && slot == 0);
    if (constant && (node.is("add") || node.is("sub") ||
                     (scales && std::abs(std::frexp(*constant, &exponent)) == 0.5)))
      return node.inputs[slot]->grid;
  }
  return node.seed;
}

template <class T>
const T* find_attribute(const Node& node, const char* key) {
  const auto found = node.attributes.find(key);
  return found == node.attributes.end() ? nullptr : std::get_if<T>(&found->second);
}

[[noreturn]] void fail_attribute(const Node& node, const char* key, std::string_view wanted) {
  if (node.has(key)) fail_at(key, "'{}' must be {}", key, wanted);
  fail_at("op", "{} needs '{}', {}", node.op->name, key, wanted);
}

std::size_t checked_axis(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count)
    fail_at("axis", "there is no axis {} in a tensor with {} of them", axis, rank);
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

}  // namespace

void throw_stage_error(std::string_view key, fmt::string_view message, fmt::format_args args) {
  throw StageError(key, fmt::vformat(message, args));
}

Ref finish(Node node) {
  node.shape = node.op->shape(node);
  if (node.shape.size() > kMostAxesOfNode)
    fail_at("op", "the result has {} axes; the limit is {}", node.shape.size(), kMostAxesOfNode);
  element_count(node.shape);
  node.grid = grid_of(node);
  node.holds.reset();
  node.is_in_format = node.is_leaf();
  node.is_noisy = std::ranges::any_of(node.inputs, &Node::is_noisy);
  node.is_data = std::ranges::any_of(node.inputs, &Node::is_data);
  if (node.is_leaf()) {
    describe_leaf(node);
  } else if (node.op->accuracy == Accuracy::exact) {
    inherit(node);
  } else {
    node.digits = node.compute;
    node.is_noisy = node.is_noisy || !node.compute.is_exact();
  }
  if (node.rounds()) {
    const Cast& cast = *node.rounding;
    node.is_noisy = node.is_noisy || !node.is_bound() || cast.is_stochastic();
    node.is_in_format = node.is_bound() && !cast.is_stochastic();
    node.holds = cast.is_plain() ? cast.format() : Format::fp32();
    if (node.holds->man() < node.digits.man || !cast.is_plain())
      node.digits = Precision::of(*node.holds);
  }
  return std::make_shared<const Node>(std::move(node));
}

std::optional<double> Node::constant() const {
  if (!is_leaf() || value.size() != 1) return std::nullopt;
  return to_doubles(value)[0];
}

bool Node::rounds() const {
  if (!rounding || duty == Duty::skipped) return false;
  if (!rounding->is_plain() || op->family != Family::movement || inputs.size() != 1) return true;
  const std::optional<Format>& given = inputs[0]->holds;
  if (rounding->format() == Format::fp32()) return inputs[0]->digits.man > Precision{}.man;
  // Values in a format are not cast to it again, unless the replay has left them unrounded.
  const bool is_permission = duty == Duty::permitted;
  return !given || (!is_permission && !inputs[0]->is_in_format) ||
         !already_has_type(ElementType::coded(*given), rounding->type);
}

bool Node::flag(const char* key, bool otherwise) const {
  if (const auto* found = find_attribute<bool>(*this, key)) return *found;
  if (!has(key)) return otherwise;
  if (const auto* text = find_attribute<std::string>(*this, key)) {
    try {
      return parse_switch(*text, key);
    } catch (const Error& error) {
      fail_at(key, "{}", error.what());
    }
  }
  fail_attribute(*this, key, "true or false");
}

std::int64_t Node::integer(const char* key, std::optional<std::int64_t> otherwise,
                           std::int64_t least) const {
  // Sums and products of two attributes stay within 64 bits.
  constexpr std::int64_t kLargest = std::int64_t{1} << 31;
  const auto* found = find_attribute<std::int64_t>(*this, key);
  if (!has(key) && otherwise) return *otherwise;
  if (found == nullptr) fail_attribute(*this, key, "an integer");
  if (*found < std::max(least, -kLargest) || *found > kLargest) {
    fail_at(key, "'{}' must be from {} to {}, not {}", key, std::max(least, -kLargest), kLargest,
            *found);
  }
  return *found;
}

double Node::number(const char* key, std::optional<double> otherwise) const {
  if (const auto* found = find_attribute<double>(*this, key)) {
    if (std::isnan(*found)) fail_attribute(*this, key, "a number");
    return *found;
  }
  if (const auto* whole = find_attribute<std::int64_t>(*this, key))
    return static_cast<double>(*whole);
  if (const auto* text = find_attribute<std::string>(*this, key)) {
    try {
      return parse_number(*text, key);
    } catch (const Error& error) {
      fail_at(key, "{}", error.what());
    }
  }
  if (has(key) || !otherwise) fail_attribute(*this, key, "a number");
  return *otherwise;
}

std::vector<std::int64_t> Node::integers(const char* key) const {
  if (const auto* list = find_attribute<std::vector<std::int64_t>>(*this, key)) return *list;
  if (const auto* one = find_attribute<std::int64_t>(*this, key)) return {*one};
  fail_attribute(*this, key, "a list of integers");
}

std::size_t Node::choice(const char* key, const Keys& choices) const {
  if (!has(key)) return 0;
  const auto* text = find_attribute<std::string>(*this, key);
  for (std::size_t i = 0; i < choices.size() && text != nullptr; ++i) {
    if (same_name(choices[i], *text)) return i;
  }
  std::string wanted;
  for (const std::string_view each : choices)
    wanted += fmt::format("{}\"{}\"", wanted.empty() ? "" : " or ", each);
  fail_attribute(*this, key, wanted);
}

std::size_t Node::axis(std::size_t rank, std::int64_t otherwise) const {
  return checked_axis(integer("axis", otherwise), rank);
}

Indices Node::axes() const {
  const std::size_t rank = inputs[0]->shape.size();
  if (!has("axis")) return rank == 0 ? Indices{} : Indices{rank - 1};
  Indices found;
  for (const std::int64_t each : integers("axis")) found.push_back(checked_axis(each, rank));
  const std::size_t given = found.size();
  make_set(found);
  if (found.size() != given) fail_at("axis", "'axis' names an axis twice");
  return found;
}

Ref Node::named(const char* key) const { return has(key) ? inputs.at(integer(key)) : nullptr; }

std::string label(const Ref& node) {
  const Node* at = node.get();
  // What is only moved or cast keeps its name.
  while (at->op->family == Family::movement && !at->inputs.empty() &&
         (at->name.empty() || !at->origin->source.empty())) {
    at = at->inputs[0].get();
  }
  if (at->is_leaf() || (!at->name.empty() && at->origin->source.empty())) return at->name;
  return fmt::format("the result of {}", at->is("product") ? "the product" : at->op->name);
}

std::string described(const Ref& node) {
  return fmt::format("{} {}", quote(node->name.empty() ? label(node) : node->name),
                     shape_text(node->shape));
}

}  // namespace fewbits::detail::diagnosis
