#pragma once

#include "judge/judge.hpp"

namespace fewbits::detail::diagnosis {

/// A part of a checkpoint, held against its noise.
struct Examined {
  Region region{};
  Doubles actual{};
  Expectation expected{};
  Judgement judgement{};

  [[nodiscard]] bool passed() const { return judgement.passed; }
  /// Neither more effort nor a liberty brings most elements within reach.
  [[nodiscard]] bool is_hopeless() const { return 4 * judgement.beyond > 3 * judgement.judged; }
};

/// `actual` has the shape of the graph's result.
Examined examine(const Graph& graph, const Region& region, const Value& actual, Effort effort,
                 Memo& memo, const JudgeOptions& options = {});

/// With more effort if it fails at first.
Examined examine_well(const Graph& graph, const Region& region, const Value& actual, Memo& memo,
                      const JudgeOptions& options = {});

/// Whole rows, enough for every test and cheap to replay often: the worst by `badness` (one for
/// each row, or none) and others at random.
Region sample_of(const Shape& shape, const std::vector<double>& badness = {});

/// A small region of whole rows that holds the first of `rows`, and about `wanted` in all.
Region region_with_rows(const Shape& shape, const Indices& rows, std::size_t wanted);

/// The numbers of a region's rows, in a tensor of that shape.
Indices rows_of(const Region& region, const Shape& shape);

}  // namespace fewbits::detail::diagnosis
