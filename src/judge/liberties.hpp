#pragma once

#include <string>

#include "graph/edit.hpp"

namespace fewbits::detail::diagnosis {

/// A way in which a healthy kernel may depart from the replay by more than noise.
struct Liberty {
  std::string note;
  /// It finds its nodes by their seeds, so that liberties combine.
  std::function<Graph(const Graph&)> take;

  enum class Kind : std::uint8_t {
    centre,  ///< It gives other values.
    both,    ///< It may also add more noise than it moves values.
    noise,   ///< It only adds noise, and so excuses nothing that has a pattern.
  };
  Kind kind = Kind::centre;
};

std::vector<Liberty> liberties_of(const Graph& graph);

/// The graph whose products all round their sums before they add a bias.
Graph rounding_early(const Graph& graph);

}  // namespace fewbits::detail::diagnosis
