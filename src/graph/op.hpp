#pragma once

#include <cstdint>
#include <string_view>

#include "graph/value.hpp"

namespace fewbits::detail::diagnosis {

struct Node;
class Builder;
using Ref = std::shared_ptr<const Node>;

enum class Family : std::uint8_t { leaf, movement, elementwise, reduction, product, composite };

/// How near a healthy device comes to an op's exact result.
enum class Accuracy : std::uint8_t {
  exact,        ///< It moves or selects values, or gives integers.
  rounded,      ///< Correctly rounded.
  approximate,  ///< GPUs have a fast instruction for it.
  exponential,  ///< As approximate, and kernels scale its argument to base 2 first.
  tanh_based,   ///< 16-bit kernels may take it from a still coarser tanh.
  summed,       ///< In any order, by the declared accumulator.
  opaque,       ///< Its inner steps are unknown.
};

/// The magnitude on which an approximation's relative error acts.
struct Blur {
  double of_input = 0;
  double of_result = 1;
  double absolute = 0;
  double in_float32 = 0;  ///< An absolute part that is lost in the error of a 16-bit kernel.
};

/// One evaluation of a node. The inputs hold just what `needs` asked for.
struct Work {
  const Node& node;
  Values inputs;
  const Region& region;
  Shape shape;            ///< Of the region.
  bool rough = false;     ///< Float32's accuracy will do.
  bool is_slice = false;  ///< Other parts of the node are evaluated apart, maybe at the same time.
};

/// One matrix of a sum's results: a · b + bias. The bias is empty, one row, or whole.
struct Terms {
  Floats a;
  Floats b;
  Floats bias{};

  [[nodiscard]] double bias_at(std::size_t row, std::size_t column) const {
    return bias.empty() ? 0 : bias(bias.rows == 1 ? 0 : row, column);
  }
};

using Keys = std::vector<std::string_view>;

/// An operation. A primitive has `shape`, `evaluate` and `needs`; any other op has `expand`.
struct OpDef {
  std::string_view name;
  Family family = Family::composite;
  std::size_t least_inputs = 1;
  std::size_t most_inputs = least_inputs;
  Keys attributes{};
  Keys named_inputs{};  ///< Attributes that name a tensor.

  /// Throws StageError.
  Shape (*shape)(const Node&) = nullptr;
  Value (*evaluate)(const Work&) = nullptr;
  /// The part of an input from which a part of the result follows.
  Region (*needs)(const Node&, std::size_t slot, const Region&) = nullptr;
  /// Builds the op from others. Throws StageError.
  Ref (*expand)(Builder&, const Node& call) = nullptr;

  Accuracy accuracy = Accuracy::exact;
  Blur blur{};
  bool jumps = false;  ///< A small change of an input can change the result by a whole step.
  /// Of a summed op: its results as products, matrix by matrix.
  std::vector<Terms> (*terms)(const Work&) = nullptr;
  /// Of an op that ranks its input: the result if near ties went another way. `doubt` is how far
  /// each input may be off.
  Value (*other_choice)(const Work&, const Doubles& doubt) = nullptr;

  bool multiplies = false;  ///< It takes `operands` and `accumulate`.
  bool sums = false;        ///< It takes `accumulate`.
  /// It has many inner steps, which by default may be as narrow as its inputs and its result.
  bool works_narrow = false;
  bool is_internal = false;  ///< No stage may name it.
};

using Ops = std::vector<OpDef>;

/// By any spelling. Throws Error, with the nearest names, for one that no stage may have.
const OpDef& find_op(std::string_view name);
/// By its exact name.
const OpDef& op_named(std::string_view name);

/// For `needs`: all of the input.
Region needs_all(const Node& node, std::size_t slot, const Region& region);
/// For `needs`: NumPy's broadcasting.
Region needs_broadcast(const Node& node, std::size_t slot, const Region& region);
/// For `shape`: NumPy's broadcasting.
Shape broadcast_shape(const Node& node);

}  // namespace fewbits::detail::diagnosis
