#pragma once

#include <fmt/format.h>

#include <optional>
#include <string>

#include "graph/cast.hpp"
#include "graph/op.hpp"
#include "matmul/plain_operand.hpp"

namespace fewbits::detail::diagnosis {

/// The digits that a step keeps. Its range is not limited: that is a cast's business.
struct Precision {
  int man = Format::fp32().man();
  int min_exponent = Format::fp32().min_exponent();

  static Precision of(const Format& format) {
    if (format.is_floating()) return {format.man(), format.min_exponent()};
    return format.is_integer() ? Precision{std::min(format.bits() - 1, Precision{}.man)}
                               : Precision{};
  }
  /// Four bits short, since the replay has float64's errors too.
  static Precision float64() { return {48, -960}; }
  static Precision exact() { return {53, -1022}; }

  [[nodiscard]] bool is_exact() const { return man == exact().man; }
  /// That of a 16-bit format or less.
  [[nodiscard]] bool is_narrow() const { return man <= Format::fp16().man(); }
  bool operator==(const Precision&) const = default;
};

/// How a product or a sum adds up its terms.
struct SumRules {
  Accumulator accumulate{};
  std::array<Cast, 2> operands{};  ///< As they reach the multipliers.
  bool has_codes = false;          ///< An operand came with scales of its own.
  bool is_narrow = false;          ///< Both operands would fit a tensor core.
  Cast early{};                    ///< To which the sum may be rounded before a bias is added.
  bool rounds_early = false;
  /// Gives the sums, in place of the exact ones. The noise stays that of `accumulate`.
  std::optional<Accumulator> runs_on{};
  double limit = kInfinity;  ///< At which the running sum saturates.

  /// The format in which an operand reaches the multipliers.
  [[nodiscard]] Format summed(std::size_t slot) const { return summed_format(operands[slot].type); }
};

/// What a node's rounding means for a healthy device.
enum class Duty : std::uint8_t {
  permitted,  ///< It may round, in any way. The replay does not.
  in_range,   ///< Likewise, but what lies beyond the format's range overflows in the replay too.
  optional,   ///< It rounds just so, or not at all. The replay does.
  skipped,    ///< An optional one that the device does not make.
  required,
};

/// The stage that a node belongs to.
struct Origin {
  std::string stage;
  std::string op;
  std::string source;
};

/// One step of a computation. Nodes never change: an edit makes new ones, and shares the rest.
struct Node {
  const OpDef* op = nullptr;
  std::vector<Ref> inputs{};
  Attributes attributes{};
  Precision compute = Precision::exact();  ///< To which its inputs and result may be rounded.
  std::optional<Cast> rounding{};          ///< Of its result.
  Duty duty = Duty::permitted;
  bool is_operand = false;  ///< The rounding is that of a product's operand.
  bool is_last = false;     ///< Only the checkpoint's own rounding follows.
  std::shared_ptr<const SumRules> summation{};
  std::shared_ptr<const Callback> callback{};
  Value value{};                             ///< Of a leaf.
  std::shared_ptr<const Quantized> codes{};  ///< Of a leaf that came with scales.

  std::shared_ptr<const Origin> origin{};  ///< Null for the case's tensors.
  std::string name{};                      ///< Of a leaf, or of a stage's result.
  std::uint64_t seed = 0;                  ///< Survives edits, so that draws do.

  // What follows from the above, as `finish` finds it.
  Shape shape{};
  bool is_noisy = false;          ///< Healthy devices differ on it.
  bool is_data = false;           ///< It depends on a tensor of floats.
  std::optional<Format> holds{};  ///< A format that a device which rounds has its values in.
  Precision digits{};             ///< Likewise.
  /// The seed of the step whose grid its values lie on. A step that only shifts the exponent, or
  /// adds a constant, keeps the grid of its input: rounding twice to one grid does nothing.
  std::uint64_t grid = 0;
  bool is_in_format = false;  ///< The replay has them in that format too.

  [[nodiscard]] bool is(std::string_view op_name) const { return op->name == op_name; }
  [[nodiscard]] bool is_leaf() const { return op->family == Family::leaf; }
  [[nodiscard]] std::size_t size() const { return element_count(shape); }
  /// The value of a leaf with one element.
  [[nodiscard]] std::optional<double> constant() const;
  /// Whether its rounding can change a value.
  [[nodiscard]] bool rounds() const;
  /// Whether the replay rounds.
  [[nodiscard]] bool is_bound() const {
    return (duty == Duty::optional || duty == Duty::required) && rounds();
  }

  // Attributes. Each throws StageError for one of another kind, or one that is missing and has no
  // default.
  [[nodiscard]] bool has(std::string_view key) const { return attributes.contains(key); }
  [[nodiscard]] bool flag(const char* key, bool otherwise = false) const;
  [[nodiscard]] std::int64_t integer(const char* key, std::optional<std::int64_t> otherwise = {},
                                     std::int64_t least = INT64_MIN) const;
  [[nodiscard]] double number(const char* key, std::optional<double> otherwise = {}) const;
  /// A single integer counts as a list of one.
  [[nodiscard]] std::vector<std::int64_t> integers(const char* key) const;
  /// The place of its text among `choices`, of which the first is the default.
  [[nodiscard]] std::size_t choice(const char* key, const Keys& choices) const;
  /// An axis of a tensor of this rank; negative ones count from the back.
  [[nodiscard]] std::size_t axis(std::size_t rank, std::int64_t otherwise = -1) const;
  /// The ascending axes of the first input that "axis" lists; by default, the last.
  [[nodiscard]] Indices axes() const;
  /// The input that an attribute names, or null.
  [[nodiscard]] Ref named(const char* key) const;
};

/// Works out what follows from a node's op and inputs. Throws StageError.
Ref finish(Node node);

/// What a report calls a node: "w", "up", "the result of exp".
std::string label(const Ref& node);
/// "'w' [64, 32]", for errors.
std::string described(const Ref& node);

/// A mistake in a stage, with the key that holds it, so that a reader can give its line.
class StageError : public Error {
 public:
  StageError(std::string_view key, const std::string& what) : Error(what), key_(key) {}

  [[nodiscard]] std::string_view key() const { return key_; }

 private:
  std::string_view key_;
};

[[noreturn]] void throw_stage_error(std::string_view key, fmt::string_view message,
                                    fmt::format_args args);

/// `key` must be a literal.
template <class... Args>
[[noreturn]] void fail_at(std::string_view key, fmt::format_string<const Args&...> message,
                          const Args&... args) {
  throw_stage_error(key, message, fmt::make_format_args(args...));
}

/// What a checkpoint should hold.
struct Graph {
  Ref root{};
  std::optional<Cast> output{};  ///< The last rounding. There is none for integers and float64.
  double leeway = 0;             ///< The relative standard error of fitted factors.
};

}  // namespace fewbits::detail::diagnosis
