#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "fewbits/matmul.hpp"
#include "fewbits/number_type.hpp"
#include "fewbits/quantized.hpp"
#include "fewbits/tensor.hpp"

namespace fewbits {

/// Real values of any element type and layout, or codes with their scales.
using CaseTensor = std::variant<Tensor, Quantized>;

using Attribute = std::variant<bool, std::int64_t, double, std::string, std::vector<std::int64_t>>;
/// The keys that an op has in a case file: {{"transpose_b", true}}, {{"eps", 1e-6}}.
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// Computes an op that the library lacks, from float64 tensors to one. It gives nothing for inputs
/// outside the op's domain.
using Callback = std::function<std::optional<Tensor>(std::span<const Tensor>)>;

/// The commonest ops. Any other is spelled as in a case file: "gelu-tanh", "attention".
struct Op {
  static constexpr const char* matmul = "matmul";
  static constexpr const char* add = "add";
  static constexpr const char* mul = "mul";
  static constexpr const char* cast = "cast";
};

/// The kind of numbers in a stage's result.
enum class Numbers : std::uint8_t {
  floats,    ///< Of `Stage::output`.
  float64,   ///< Computed and stored in float64.
  integers,  ///< Exact, booleans included.
};

/// One operation of a kernel, with the arithmetic that it is permitted to use.
struct Stage {
  std::string name{};
  std::string op = Op::matmul;
  std::vector<std::string> inputs{};  ///< Names of tensors or of earlier stages.
  Attributes attributes{};
  OperandTypes operands{};  ///< What a product may cast its inputs to.
  Accumulator accumulate{};
  /// The narrowest format of inner steps. The default depends on the op.
  std::optional<Format> compute{};
  NumberType output{};
  Numbers numbers = Numbers::floats;
  std::string source{};  ///< Where the user wrote it, for reports: "norm.py:12".
  /// If set, `op` is only a label, and the attribute "shape" is that of the result.
  Callback callback{};
  /// Checkpoints hold the stage's elements in C order. Their leading axes may be merged or split.
  std::optional<CaseTensor> actual{};
  std::optional<CaseTensor> reference{};
};

/// The relative error that a pass must be able to see, unless a case says otherwise.
inline constexpr double kMustSee = 0.1;

/// What a device was given, what it was meant to do, and what came out.
struct Case {
  std::map<std::string, CaseTensor, std::less<>> tensors{};
  std::vector<Stage> stages{};
  /// The verdict is `undecided` unless a relative error of this size would have shown.
  double must_see = kMustSee;
};

/// The shape of each stage's result. Throws Error if names, inputs, attributes or shapes do not fit
/// together, or if no stage has an `actual`.
std::vector<Shape> validate(const Case& input);

/// Reads and validates a case file, or the case.toml of a folder. Errors start with "FILE:LINE: ".
Case read_case(const std::filesystem::path& path);

/// Writes case.toml and its tensors into a folder, which is made if need be. Returns that file.
/// The case appears whole or not at all, and replaces only the files of one that this wrote.
std::filesystem::path write_case(const Case& input, const std::filesystem::path& folder);

}  // namespace fewbits
