#pragma once

#include <memory>
#include <vector>

#include "graph/grid.hpp"

namespace fewbits::detail::diagnosis {

/// Ascending indices along one axis.
class Pick {
 public:
  Pick() = default;
  Pick(std::size_t begin, std::size_t end) : first_(begin), size_(end - begin) {}
  /// In any order, and with repeats.
  explicit Pick(Indices indices);

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool is_range() const { return list_ == nullptr; }
  std::size_t operator[](std::size_t i) const { return is_range() ? first_ + i : (*list_)[i]; }
  [[nodiscard]] Indices indices() const;

  /// How many of the indices are below this one.
  [[nodiscard]] std::size_t place_of(std::size_t index) const;
  [[nodiscard]] bool covers(const Pick& other) const;
  [[nodiscard]] Pick united(const Pick& other) const;
  /// Its indices at the places [begin, end).
  [[nodiscard]] Pick part(std::size_t begin, std::size_t end) const;
  /// The places of its indices in a pick that covers them.
  [[nodiscard]] Pick within(const Pick& outer) const;

 private:
  std::size_t first_ = 0;
  std::size_t size_ = 0;
  std::shared_ptr<const Indices> list_;
};

/// The elements of a tensor whose index along each axis is picked.
using Region = std::vector<Pick>;

Region whole_region(const Shape& shape);
Shape extents_of(const Region& region);
std::size_t size_of(const Region& region);
bool covers(const Region& outer, const Region& inner);
Region united(const Region& a, const Region& b);
Region within(const Region& inner, const Region& outer);

/// The positions of a region's elements in a tensor, in C order.
Indices positions_of(std::span<const Pick> region, std::span<const std::size_t> shape);
/// The smallest region that holds these positions.
Region hull_of(const Indices& positions, std::span<const std::size_t> shape);

}  // namespace fewbits::detail::diagnosis
