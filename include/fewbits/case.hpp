#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "fewbits/activation.hpp"
#include "fewbits/matmul.hpp"
#include "fewbits/number_type.hpp"
#include "fewbits/quantized.hpp"
#include "fewbits/tensor.hpp"

namespace fewbits {

/// Real values of any element type and layout, or codes with their scales.
using CaseTensor = std::variant<Tensor, Quantized>;

enum class Op : std::uint8_t {
  matmul,      ///< a [..., k] times b [k, n], then an optional bias that broadcasts to [..., n].
  activation,  ///< `Stage::activation` of one input.
  add,         ///< Of two inputs, which broadcast.
  mul,         ///< Of two inputs, which broadcast.
  cast,        ///< One input, rounded to `Stage::output`.
};

/// One operation of a kernel, with the arithmetic that it is declared to use.
struct Stage {
  std::string name{};
  Op op = Op::matmul;
  Activation activation = Activation::gelu;
  std::vector<std::string> inputs{};  ///< Names of tensors or of earlier stages.
  bool transpose_b = false;           ///< The weights are stored [n, k].
  OperandTypes operands{};            ///< What a product casts its inputs to, unless Quantized.
  Accumulator accumulate{};
  Format compute{};  ///< The precision of an element-wise stage's inner steps.
  NumberType output{};
  /// Checkpoints hold the stage's elements in C order. Their leading axes may be merged or split.
  std::optional<CaseTensor> actual{};
  std::optional<CaseTensor> reference{};
};

/// What a device was given, what it was meant to do, and what came out.
struct Case {
  std::map<std::string, CaseTensor, std::less<>> tensors{};
  std::vector<Stage> stages{};
};

/// The shape of each stage's result. Throws Error if names, inputs or shapes do not fit together,
/// if a stage has no elements, or if no stage has an `actual`.
std::vector<Shape> validate(const Case& input);

/// Reads and validates a case file, or the case.toml of a folder. Errors start with "FILE:LINE: ".
Case read_case(const std::filesystem::path& path);

/// Writes case.toml and its tensors into a folder, which is made if need be. Returns that file.
/// The case appears whole or not at all, and replaces only the files of one that this wrote.
std::filesystem::path write_case(const Case& input, const std::filesystem::path& folder);

}  // namespace fewbits
