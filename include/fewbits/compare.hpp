#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "fewbits/format.hpp"
#include "fewbits/tensor.hpp"

namespace fewbits {

/// An element fails if it is further than absolute + relative * |reference| from the reference.
/// A NaN on either side fails, and so does an infinity that the other side lacks.
struct Tolerance {
  double absolute = 0.001;
  double relative = 0.02;
};

/// A row is a run along the last axis; rows are counted in C order. Sums and cosines leave out
/// the elements where either side is not finite.
struct ErrorFigures {
  double max_abs = 0;  ///< Infinite or NaN if such a value stands on one side only.
  double rms = 0;
  std::size_t outside_tolerance = 0;
  std::vector<std::size_t> mismatch_rows{};  ///< Every row with an element outside tolerance.
  double cosine = 1;
  double min_row_cosine = 1;
  std::size_t nan_count = 0;  ///< In the actual values.
  std::size_t inf_count = 0;
};

/// Where in a matrix the marked elements lie.
struct Pattern {
  enum class Kind : std::uint8_t { none, elements, rows, columns, tiles, scattered, everywhere };

  Kind kind = Kind::none;
  std::size_t count = 0;
  std::vector<std::size_t> rows{};     ///< Every row that holds one.
  std::vector<std::size_t> columns{};  ///< Every column that holds one.
  /// A noun phrase: "the last 8 columns (56-63)", "the 16 x 16 tile at rows 16-31, columns 0-15".
  std::string description{};
};

/// Distances in steps of one format, over the elements that are finite on both sides.
struct UlpDistance {
  Format format{};
  double max = 0;
  double mean = 0;
  /// Elements that are 0, 1, 2, 3-4, 5-8, ... steps apart.
  std::vector<std::size_t> histogram{};
};

struct CompareOptions {
  Tolerance tolerance{};
  /// Whose steps to count. By default the narrowest common format that holds the actual values.
  /// Integers of its width are read as its codes.
  std::optional<Format> format{};
};

struct Comparison {
  Shape shape{};
  Tolerance tolerance{};
  ErrorFigures figures{};
  std::size_t different = 0;  ///< Elements that are not equal. Two NaNs are equal.
  UlpDistance ulp{};
  double factor = 1;            ///< The least-squares fit of actual = factor * reference.
  double rms_after_factor = 0;  ///< The error that this factor leaves.
  Pattern pattern{};            ///< Of the elements outside tolerance or, if none, that differ.
};

/// How two tensors of one shape differ. For a verdict, see `diagnose`.
Comparison compare(const TensorView& actual, const TensorView& reference,
                   const CompareOptions& options = {});

}  // namespace fewbits
