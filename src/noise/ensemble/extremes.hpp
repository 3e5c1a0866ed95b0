#pragma once

#include "noise/ensemble/scout.hpp"

namespace fewbits::detail::diagnosis {

// Runs without random errors, each of which takes one kind of rare or one-sided error to its
// extreme. They follow the simulated devices, which show how far each value may be off.

/// Every value within reach of a boundary crosses it, in this run or in its partner.
class WildRun : public Rounder {
 public:
  WildRun(Scout& scout, std::size_t members, std::size_t index)
      : scout_(scout), members_(members), index_(index) {}

  [[nodiscard]] bool wants(const Node& node) const override { return scout_.wants(node); }
  Value evaluate(const Work& work) override;

 private:
  [[nodiscard]] bool goes_up(const Node& node, double value) const;
  [[nodiscard]] Value pushed(const Work& work, std::size_t slot, const Value& values) const;

  Scout& scout_;
  std::size_t members_;
  std::size_t index_;
};

/// Every sum truncates or stagnates as far as it can, and every directed rounding is made.
class LeaningRun : public Rounder {
 public:
  explicit LeaningRun(Scout& scout) : scout_(scout) {}

  [[nodiscard]] bool wants(const Node& node) const override { return scout_.wants(node); }
  Value evaluate(const Work& work) override;

 private:
  Scout& scout_;
};

/// Every near tie of a ranking goes another way.
class OtherChoices : public Rounder {
 public:
  OtherChoices(Scout& scout, std::size_t members) : scout_(scout), members_(members) {}

  [[nodiscard]] bool wants(const Node& node) const override { return scout_.wants(node); }
  Value evaluate(const Work& work) override;

 private:
  Scout& scout_;
  std::size_t members_;
};

}  // namespace fewbits::detail::diagnosis
