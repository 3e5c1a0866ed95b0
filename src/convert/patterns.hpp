#pragma once

#include <string>
#include <vector>

#include "io/stored.hpp"

namespace fewbits::detail {

/// Tensors chosen by shell patterns (*, ? and [...]) that match a whole name, or a parent module's:
/// "layers.1" chooses "layers.1.up.weight", but not "layers.10.up.weight".
struct NamePatterns {
  /// If there are any, a name must match one of these.
  std::vector<std::string> only{};
  std::vector<std::string> skip{};

  [[nodiscard]] bool chooses(const std::string& name) const;
  /// Throws Error for a pattern that matches nothing, since that is most likely a slip.
  void check_against(const TensorFile& file) const;
};

}  // namespace fewbits::detail
