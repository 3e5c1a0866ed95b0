#pragma once

#include "noise/ensemble/scout.hpp"

namespace fewbits::detail::diagnosis {

/// One legal device, about as noisy as any can be: it takes every permission to round.
class Member : public Rounder {
 public:
  /// A loud one has errors that are several times too large.
  Member(Scout& scout, std::size_t index, double loudness = 1)
      : scout_(scout), index_(index), loudness_(loudness) {}

  [[nodiscard]] bool wants(const Node& node) const override { return scout_.wants(node); }
  Value evaluate(const Work& work) override;

 private:
  /// What a draw is for.
  enum class Use : std::uint8_t { input, sum, bias, approximation, result, cast };

  [[nodiscard]] std::uint64_t seed_for(const Node& node, Use use) const;
  [[nodiscard]] Value rounded(const Value& values, Precision precision, std::uint64_t seed,
                              bool is_forced = false) const;
  [[nodiscard]] Value as_taken(const Node& node, std::size_t slot, const Value& input) const;
  [[nodiscard]] Value with_sum_errors(const Work& work, Value sums) const;
  [[nodiscard]] Value with_approximation(const Work& work, const Value& result) const;
  [[nodiscard]] Value with_cast(const Work& work, const Value& result) const;
  void tally(const Work& work, std::size_t slot, const Value& values) const;

  Scout& scout_;
  std::size_t index_;
  double loudness_;
};

}  // namespace fewbits::detail::diagnosis
