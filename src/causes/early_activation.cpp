#include "causes/edits.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// Each part of k is a product of its own in the edited graph.
constexpr std::size_t kMostParts = 40;

/// A product with an activation after it, which a kernel applies before the sum is finished.
class EarlyActivation {
 public:
  EarlyActivation(Ref product, Ref activation)
      : product_(std::move(product)), activation_(std::move(activation)) {}

  enum class Bias : std::uint8_t { first, last, each };

  /// With `running`, to the sum so far after each part; otherwise to each part, and then they add.
  [[nodiscard]] Ref with_parts(std::size_t length, bool running, Bias bias) const {
    const std::size_t depth = product_->inputs[0]->shape.back();
    Builder build(product_);
    Ref total;
    for (std::size_t begin = 0; begin < depth; begin += length) {
      const std::size_t end = std::min(begin + length, depth);
      Ref part = changed(product_, [&](Node& copy) {
        for (std::size_t slot = 0; slot < 2; ++slot) {
          Ref& operand = copy.inputs[slot];
          operand = build.slice(operand, operand->shape.size() - 1 - slot, begin, end);
        }
        if (bias != Bias::each && !(bias == Bias::first ? begin == 0 : end == depth))
          copy.inputs.resize(2);
        copy.seed += begin;
      });
      if (total && running) part = build("add", {build.reshape(total, part->shape), part});
      part = changed(replaced({activation_}, product_, part).root,
                     [&](Node& copy) { copy.seed += begin; });
      total = total && !running ? build("add", {total, part}) : part;
    }
    return total;
  }

 private:
  Ref product_;
  Ref activation_;
};

Hypotheses propose_early_activation(const Probe& probe, const Ref& node) {
  const bool is_activation =
      node->op->blur.of_input > 0 && node->op->accuracy == Accuracy::tanh_based;
  if (!is_activation && !node->is("relu")) return {};
  const Ref& product = unmoved(node->inputs[0]);
  if (!product->is("product") || product->size() != node->size()) return {};
  const std::size_t depth = product->inputs[0]->shape.back();
  Indices lengths{ceil_div(depth, 2),
                  ceil_div(depth, 3),
                  ceil_div(depth, 4),
                  ceil_div(depth, 8),
                  8,
                  16,
                  32,
                  64,
                  128,
                  256};
  make_set(lengths);
  const EarlyActivation early(product, node);
  Hypotheses out;
  for (const std::size_t length : lengths) {
    if (length >= depth || ceil_div(depth, length) > kMostParts) continue;
    using enum EarlyActivation::Bias;
    for (const auto bias : {first, last, each}) {
      if (bias != first && product->inputs.size() < 3) break;
      for (const bool running : {false, true}) {
        out.push_back(
            {Cause::order,
             fmt::format("{} is applied to {} {} products, before the sum is finished",
                         node->op->name,
                         running ? "the partial sum after every" : "each partial sum of", length),
             replaced(probe.graph, node, early.with_parts(length, running, bias)), 1});
      }
    }
  }
  return out;
}

}  // namespace

CauseDefs early_activation_causes() { return {{Tier::rare, propose_early_activation}}; }

}  // namespace fewbits::detail::diagnosis
