#pragma once

#include "noise/expectation.hpp"

namespace fewbits::detail::diagnosis {

struct Judgement {
  bool passed = true;
  std::size_t beyond = 0;  ///< Elements that rounding cannot reach.
  std::size_t judged = 0;
  /// Those elements or, if there are none, the rows, columns and tiles that fail.
  Mask marked{};
  Floats ratios{};  ///< Error over expected noise.
  double rms_ratio = 0;
  double max_ratio = 0;
  std::vector<double> row_badness{};
};

struct JudgeOptions {
  Mask ignored{};  ///< May be empty.
  /// The rows were picked for their errors, so that they say nothing of the whole.
  bool only_rows = false;
};

/// The share of rows, or of columns, that differ from all before. Copies are no new evidence.
double distinct_share(const Doubles& values, bool of_columns);

/// Tests each element, each row, column and tile, and the whole.
Judgement judge(const Expectation& expected, const Doubles& actual,
                const JudgeOptions& options = {});

}  // namespace fewbits::detail::diagnosis
