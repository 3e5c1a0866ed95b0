#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "io/configuration.hpp"
#include "io/stored.hpp"

// How another tool spreads a quantised tensor over several of a safetensors file. A layout moves
// bits and never rounds. To add one, write its file and give it a row in layouts.cpp.
namespace fewbits::detail {

/// "mlp.up" and "weight" of "mlp.up.weight".
std::string_view module_of(std::string_view name);
std::string_view leaf_of(std::string_view name);
/// The name with another last part.
std::string beside(std::string_view name, std::string_view leaf);
/// The name without that ending, if it has it.
std::optional<std::string> stem_of(std::string_view name, std::string_view ending);

/// A model's stored tensors by name.
struct StoredNames {
  std::map<std::string, const FileTensor*> read;
  /// In shards that are not there.
  std::set<std::string> absent;

  [[nodiscard]] bool has(const std::string& name) const {
    return read.contains(name) || absent.contains(name);
  }
};

/// One logical tensor in the making. What does not fit throws an Error that names the part.
class Claim {
 public:
  Claim(const StoredNames& stored, std::string name) : stored_(stored), name_(std::move(name)) {}

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool has(const std::string& part) const { return stored_.has(part); }
  [[nodiscard]] const std::set<std::string>& taken() const { return taken_; }

  /// Makes a stored tensor part of this one.
  const StoredArray& take(const std::string& part);
  /// One that holds integers of that many bytes, along two axes or more.
  const StoredArray& take_words(const std::string& part, std::size_t bytes);
  /// The values of a small one, as int32.
  Tensor take_integers(const std::string& part, const Shape& shape);
  /// Floating-point numbers. Bytes are e8m0 exponents.
  StoredArray take_numbers(const std::string& part);

  /// Gives `tensor` a level with one number for each block of its last axes.
  static void add_level(FileTensor& tensor, Level::Role role, const Shape& block,
                        const std::string& part, StoredArray numbers);
  /// Both steps.
  void take_level(FileTensor& tensor, Level::Role role, const Shape& block,
                  const std::string& part);
  /// Lets the part say which group each column belongs to. The tensor must have its scales.
  void take_group_index(FileTensor& tensor, const std::string& part);

 private:
  const StoredNames& stored_;
  std::string name_;
  std::set<std::string> taken_;
};

/// As a block: all of the tensor, and all of each row.
inline const Shape kWholeTensor{};
inline const Shape kWholeRow{Level::kWholeAxis};

void require_shape(const std::string& part, const Shape& given, const Shape& wanted);

struct Layout {
  /// The values of "quant_method" that it reads. An empty one stands for no configuration.
  std::vector<std::string_view> methods;
  /// The name of the logical tensor that a stored one is a sign of, if any.
  std::optional<std::string> (*claim)(const FileTensor& stored, const StoredNames& names,
                                      bool is_configured);
  /// Checks the settings, which may be null, and returns what reads each claim under them.
  using Reader = std::function<FileTensor(Claim&)>;
  Reader (*reader)(const Tree& settings);
};

Layout awq_layout();
Layout bitsandbytes_layout();
Layout compressed_tensors_layout();
Layout fp8_layout();
Layout gpt_oss_layout();
Layout gptq_layout();
Layout mlx_layout();
Layout modelopt_layout();

/// For layouts in which a stored "qweight", "qzeros" or "g_idx" is a sign of the layer's weight.
std::optional<std::string> claim_qweight(const FileTensor& stored, const StoredNames& names,
                                         bool is_configured);

}  // namespace fewbits::detail
