#pragma once

#include <optional>
#include <string>
#include <vector>

#include "command.hpp"
#include "convert/patterns.hpp"
#include "convert/progress.hpp"
#include "io/open.hpp"

// What `cast` and `inspect` share.
namespace fewbits::cli {

struct FileInput {
  std::string location;
  std::optional<std::string> dtype;
  std::optional<std::string> shape;
  detail::NamePatterns patterns;

  /// Adds --only, --skip, --dtype and --shape.
  void add_arguments(std::vector<Argument>& arguments);
  /// Every tensor, chosen or not.
  [[nodiscard]] detail::TensorFile open(detail::Listing listing = detail::Listing::logical) const;
};

/// One line on standard error, if that is a terminal. It is wiped when the last copy goes.
detail::Progress terminal_progress();

}  // namespace fewbits::cli
