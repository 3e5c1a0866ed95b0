#pragma once

#include <unordered_set>

#include "graph/edit.hpp"
#include "noise/expectation.hpp"

namespace fewbits::detail::diagnosis {

/// The replay, which also notes what simulated devices need to know of it.
class Scout : public Rounder {
 public:
  /// The input of a step at which a small error can become a large one.
  struct Brink {
    Doubles centre;
    Doubles squares;  ///< Of the devices' distances from it.
  };
  /// Stands for a node's result before its cast, where a slot stands for an input.
  static constexpr std::size_t kResult = SIZE_MAX;

  Scout(const Graph& graph, Effort effort, const Memo& known);

  [[nodiscard]] bool wants(const Node& node) const override { return live_.contains(&node); }
  Value evaluate(const Work& work) override;

  [[nodiscard]] Effort effort() const { return effort_; }
  /// Whether the kernel's result has 16 bits or fewer.
  [[nodiscard]] bool is_narrow() const { return output_.is_narrow(); }
  [[nodiscard]] Precision output() const { return output_; }
  /// Whether a scale is applied to the product's result, which a kernel may apply to an operand.
  [[nodiscard]] bool is_rescaled(const Node& product) const { return rescaled_.contains(&product); }
  [[nodiscard]] bool has_brinks() const { return has_brinks_; }
  [[nodiscard]] bool has_choices() const { return has_choices_; }

  /// The replay's result before any rounding, if no device changes the inputs and it is known.
  [[nodiscard]] std::optional<Value> known_sums(const Work& work) const;

  /// Each of these is null for a slice, and before the replay has run.
  [[nodiscard]] const Grid<Noise>* sum_noise(const Work& work) const;
  [[nodiscard]] const Value* choice(const Work& work) const;
  [[nodiscard]] Brink* brink(const Work& work, std::size_t slot);

 private:
  void note_brink(const Work& work, std::size_t slot, const Value& values);

  Effort effort_;
  const Memo& known_;
  Precision output_ = Precision::exact();
  bool has_brinks_ = false;
  bool has_choices_ = false;
  std::unordered_set<const Node*> live_;
  std::unordered_set<const Node*> rescaled_;
  std::unordered_map<const Node*, Grid<Noise>> sums_;
  std::unordered_map<const Node*, Value> choices_;
  std::map<std::pair<const Node*, std::size_t>, Brink> brinks_;
};

}  // namespace fewbits::detail::diagnosis
