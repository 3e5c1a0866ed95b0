#include "causes/matching.hpp"

#include "causes/product_call.hpp"
#include "causes/split_orders.hpp"
#include "matmul/device/devices.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// Multiply-adds up to which a product is cheap enough to run for every unsplit candidate.
constexpr double kSmallProduct = 1e8;
// A large product takes this many tries: one that fails shows where to look.
constexpr int kMostLargeRuns = 3;
// Splits are hundreds, so all their runs of the whole share this many multiply-adds.
constexpr double kSplitWork = 3 * kSmallProduct;
// A narrow output hides the order of the splits, and a longer list would say no more.
constexpr std::size_t kMostSplitMatches = 4;

/// Tries each accumulator on the outputs that others got wrong, and only then on all.
class MatchSearch {
 public:
  MatchSearch(const ProductCall& call, const Indices& misrounded) : call_(call) {
    remember(misrounded);
  }

  void consider(const Accumulator& accumulator) {
    const std::string name = accumulator.to_string();
    const auto* stochastic = std::get_if<Stochastic>(&accumulator.rounding);
    if (std::ranges::count(matches, name) > 0 || (stochastic != nullptr && !stochastic->seed))
      return;
    for (const ProductCall& part : parts_) {
      const std::optional<Indices> misses = part.misses(accumulator);
      if (!misses || !misses->empty()) return;
    }
    const std::optional<Indices> misses = call_.misses(accumulator);
    if (!misses) return;
    ++runs;
    misses->empty() ? matches.push_back(name) : remember(*misses);
  }

  [[nodiscard]] bool is_large() const { return call_.work() > kSmallProduct; }
  [[nodiscard]] bool is_over() const {
    return is_large() && (!matches.empty() || runs >= (parts_.empty() ? 1 : kMostLargeRuns));
  }

  std::vector<std::string> matches;
  int runs = 0;  ///< Of the whole product.

 private:
  void remember(const Indices& outputs) {
    if (auto part = call_.part_with(outputs)) parts_.push_back(std::move(*part));
  }

  const ProductCall& call_;
  std::vector<ProductCall> parts_;
};

}  // namespace

std::vector<std::string> matching_accumulators(const Assessment& assessment,
                                               const std::vector<std::string>& candidates) {
  const std::optional<ProductCall> call = ProductCall::of(assessment);
  if (!call) return {};
  const Indices misrounded = first_differences(
      stored_value(assessment.expected.value, assessment.graph.output), assessment.checkpoint);
  if (misrounded.empty()) return {"exact"};

  MatchSearch search(*call, misrounded);
  for (const std::string& name : candidates) {
    if (!search.is_over()) search.consider(name);
  }
  const int unsplit_runs = search.runs;
  const auto is_spent = [&] {
    return search.is_over() || search.matches.size() == kMostSplitMatches ||
           (!search.is_large() && (search.runs - unsplit_runs) * call->work() > kSplitWork);
  };
  if (!search.matches.empty()) return search.matches;
  for (const SplitFamily& family : split_orders(call->summation(), call->depth())) {
    for (const Accumulator& order : family) {
      if (!is_spent()) search.consider(order);
    }
    if (!search.matches.empty()) break;
  }
  return search.matches;
}

std::vector<std::string> device_accumulators() {
  std::vector<std::string> names;
  for (const char* option : {"", ",promote=128", ",partials=fp16"}) {
    for (const auto& [name, device] : kDeviceNames) {
      const std::string text = std::string(name) + option;
      try {
        names.push_back(Accumulator(text).to_string());
      } catch (const Error&) {
        continue;  // The device has no such option.
      }
    }
  }
  return names;
}

}  // namespace fewbits::detail::diagnosis
