#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "fewbits/number_type.hpp"
#include "fewbits/quantized.hpp"
#include "fewbits/tensor.hpp"

namespace fewbits {

/// A model's folder or file, of which only the headers are read until a tensor is asked for. Codes
/// and their scales count as one tensor, whichever tool wrote them. Threads may share a Model.
class Model {
 public:
  explicit Model(const std::filesystem::path& path);

  /// Sorted.
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] bool contains(const std::string& name) const;
  [[nodiscard]] Shape shape(const std::string& name) const;
  /// How it is stored, such as "bf16", "q4_k" or "uint4,group=128".
  [[nodiscard]] std::string type(const std::string& name) const;

  /// What `load` gives.
  [[nodiscard]] Tensor values(const std::string& name) const;
  /// Indices [begin, end) of its first axis. Nothing else is decoded.
  [[nodiscard]] Tensor rows(const std::string& name, std::size_t begin, std::size_t end) const;
  /// What `load_quantized` gives.
  [[nodiscard]] Quantized quantized(const std::string& name) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

struct ExportOptions {
  /// Shell patterns of tensors or modules to leave unquantised.
  std::vector<std::string> skip{};
};

struct ExportedTensor {
  std::string name;
  Shape shape;
  std::string from;
  /// Why it was not quantised, such as "embedding". Empty if it was.
  std::string left{};
};

struct Export {
  std::string to;
  std::vector<ExportedTensor> tensors{};
  std::vector<std::string> files{};
  /// Of the weights.
  std::size_t bytes = 0;
  /// What whoever serves the model should know.
  std::vector<std::string> notes{};
};

/// Writes a model, with its linear layers cast to `to`, as a folder in the compressed-tensors
/// layout. The folder must be new or empty, and appears whole or not at all.
Export export_model(const std::filesystem::path& model, const std::filesystem::path& folder,
                    const NumberType& to, const ExportOptions& options = {});

}  // namespace fewbits
