#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "core/function_ref.hpp"

namespace fewbits::detail {

/// The indices below `count` in a stable order.
std::vector<std::size_t> sorted_indices(std::size_t count,
                                        FunctionRef<bool(std::size_t, std::size_t)> goes_before);

/// A stable sort by ascending `key(item)`, for items that are slow to move. The sort itself is
/// compiled once.
template <class Item, class Key>
void sort_by(std::vector<Item>& items, const Key& key) {
  const auto goes_before = [&](std::size_t a, std::size_t b) {
    return key(items[a]) < key(items[b]);
  };
  std::vector<Item> sorted;
  sorted.reserve(items.size());
  for (const std::size_t i : sorted_indices(items.size(), goes_before)) {
    sorted.push_back(std::move(items[i]));
  }
  items.swap(sorted);
}

}  // namespace fewbits::detail
