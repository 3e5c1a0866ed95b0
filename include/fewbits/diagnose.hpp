#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "fewbits/case.hpp"
#include "fewbits/compare.hpp"

namespace fewbits {

enum class Verdict : std::uint8_t {
  rounding,   ///< The declared arithmetic accounts for the error.
  fault,      ///< It does not.
  undecided,  ///< The data cannot tell: too large an error would pass, or nothing checks the stage.
};

enum class Cause : std::uint8_t {
  scale,
  k_tail,
  missing_bias,
  transposed,
  accumulator,
  rounding_mode,
  flush_to_zero,
  overflow,
  activation_variant,
  region,
  mask,
  layout,
  constant,
  offset,
  missing_step,
  order,
  non_finite,
  unknown,
};

/// "rounding", "fault" or "undecided".
std::string_view to_string(Verdict verdict);
/// "scale", "k-tail", "missing-bias", ...
std::string_view to_string(Cause cause);

/// So that test frameworks print them by name.
inline std::ostream& operator<<(std::ostream& out, Verdict verdict) {
  return out << to_string(verdict);
}
inline std::ostream& operator<<(std::ostream& out, Cause cause) { return out << to_string(cause); }

/// What a stage did. Unless the cause is `unknown`, a replay with it leaves only rounding.
struct Explanation {
  std::string stage{};
  Cause cause = Cause::unknown;
  std::string detail{};  ///< A clause: "the last 8 of 1032 products are missing".
  std::string source{};  ///< The stage's, if it has one: "norm.py:12".
};

struct Fault : Explanation {
  std::vector<Explanation> ties{};  ///< Others that fit the data as well.
  Pattern pattern{};                ///< Of the checkpoint's elements that rounding cannot reach.
};

/// An element of a first operand that the device and the reference cast to different codes.
struct Crossing {
  std::size_t row = 0;
  std::size_t column = 0;
  double actual = 0;
  double reference = 0;
  double actual_cast = 0;
  double reference_cast = 0;
};

struct Crossings {
  std::size_t count = 0;
  std::vector<std::size_t> rows{};  ///< Every row that holds one.
  std::vector<Crossing> listed{};   ///< The first 1,000, in C order.
  /// Rows that fail the tolerance against the reference, hold a crossing, and pass against the
  /// replay.
  std::size_t explained_rows = 0;
  /// Some rows fail against the reference, and all of those are explained.
  bool explain_failing_rows = false;
};

/// The smallest faults that this data would have shown. Infinite where there is none.
struct BlindSpot {
  double scale_error = 0;    ///< Of the whole tensor: 0.002 means a factor of 1.002.
  double element_error = 0;  ///< Absolute, in one element of median noise.
};

/// |actual - replay| / expected noise. Each cell holds the maximum of its elements.
struct NoiseMap {
  std::size_t rows = 0;  ///< Of cells; at most 96 each way.
  std::size_t columns = 0;
  std::size_t rows_per_cell = 1;
  std::size_t columns_per_cell = 1;
  std::vector<float> cells{};  ///< In C order. Infinite for a NaN or Inf that should not be there.
};

/// Elements by |actual - replay| / expected noise. Bin i starts at `edges[i]`: the first at 0, the
/// others at rising powers of the square root of 2. The last one has no end.
struct NoiseHistogram {
  std::vector<double> edges{};
  std::vector<std::size_t> observed{};
  std::vector<double> predicted{};  ///< For the noisiest legal order. It has the same total.
};

struct StageDiagnosis {
  std::string name{};
  std::string op{};  ///< "matmul", "gelu-tanh", ...
  std::vector<std::string> inputs{};
  std::string source{};
  Shape shape{};
  /// Whether the stage's own checkpoint was judged. If not, its verdict follows from later ones,
  /// and only `fault` and, where there is an actual, the findings on the reference are filled in.
  bool checked = false;
  Verdict verdict = Verdict::undecided;
  std::optional<Fault> fault{};
  /// The stages that were replayed to judge this checkpoint, in order. The last is this one.
  std::vector<std::string> replayed{};

  std::optional<ErrorFigures> against_reference{};
  /// Against the float64 replay from the device's own inputs, rounded to the output type.
  std::optional<ErrorFigures> against_replay{};
  bool reference_given = false;
  /// The given reference follows from its inputs neither as declared nor in high precision.
  bool reference_wrong = false;
  Crossings crossings{};
  std::size_t nan_count = 0;  ///< In the checkpoint.
  std::size_t inf_count = 0;

  /// Error over expected noise: its root mean square is at most about 1 on a healthy device.
  double rms_over_noise = 0;
  double max_over_noise = 0;
  std::size_t beyond_noise = 0;  ///< Elements that rounding cannot reach.
  /// Elements that a healthy device may give any value, and those of them that hang on a near tie.
  std::size_t unjudged = 0;
  std::size_t near_ties = 0;
  BlindSpot blind_spot{};
  /// Accumulators, such as "h100", that reproduce this product bit for bit.
  std::vector<std::string> matching_devices{};
  NoiseMap map{};
  NoiseHistogram histogram{};
  /// Further findings, each a clause: "the sum is rounded to bf16 before the bias is added".
  std::vector<std::string> notes{};
};

/// Texts hold stage names as the case gave them: escape them for a terminal or a page.
struct Diagnosis {
  Verdict verdict = Verdict::undecided;
  std::string sentence{};  ///< One plain sentence for a bug report.
  std::optional<Fault> first_fault{};
  std::vector<StageDiagnosis> stages{};
  /// The stage whose checkpoint would settle an `undecided` or narrow a fault down; may be empty.
  std::string dump_next{};
  double must_see = kMustSee;
  Tolerance tolerance{};
};

struct DiagnoseOptions {
  /// Take this stage's actual values as given, and replay all later stages from them instead of
  /// from their own checkpoints. It and the stages before it are not judged.
  std::optional<std::string> from{};
  std::optional<double> must_see{};  ///< In place of the case's.
  /// For the figures and the crossings. Verdicts do not depend on it.
  Tolerance tolerance{};
};

/// Tells rounding from faults. Throws Error if `validate` does, or if `from` names no checkpoint
/// that a later one follows.
Diagnosis diagnose(const Case& input, const DiagnoseOptions& options = {});

}  // namespace fewbits
