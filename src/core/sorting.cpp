#include "core/sorting.hpp"

#include <algorithm>
#include <numeric>

namespace fewbits::detail {

std::vector<std::size_t> sorted_indices(std::size_t count,
                                        FunctionRef<bool(std::size_t, std::size_t)> goes_before) {
  std::vector<std::size_t> indices(count);
  std::iota(indices.begin(), indices.end(), std::size_t{0});
  std::ranges::stable_sort(indices, goes_before);
  return indices;
}

}  // namespace fewbits::detail
