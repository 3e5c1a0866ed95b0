#include "graph/region.hpp"

#include <utility>

namespace fewbits::detail::diagnosis {

Pick::Pick(Indices indices) {
  make_set(indices);
  size_ = indices.size();
  if (size_ == 0) return;
  first_ = indices.front();
  if (indices.back() - first_ >= size_) list_ = std::make_shared<const Indices>(std::move(indices));
}

Indices Pick::indices() const {
  Indices all(size_);
  for (std::size_t i = 0; i < size_; ++i) all[i] = (*this)[i];
  return all;
}

std::size_t Pick::place_of(std::size_t index) const {
  if (is_range()) return std::clamp(index, first_, first_ + size_) - first_;
  return std::ranges::lower_bound(*list_, index) - list_->begin();
}

bool Pick::covers(const Pick& other) const {
  if (other.size_ == 0) return true;
  if (is_range()) return other.first_ >= first_ && other[other.size_ - 1] < first_ + size_;
  return list_ == other.list_ ||
         (other.size_ <= size_ && std::ranges::includes(*list_, other.indices()));
}

Pick Pick::united(const Pick& other) const {
  if (covers(other)) return *this;
  if (other.covers(*this)) return other;
  Indices both = indices();
  std::ranges::copy(other.indices(), std::back_inserter(both));
  return Pick(std::move(both));
}

Pick Pick::part(std::size_t begin, std::size_t end) const {
  if (is_range()) return {first_ + begin, first_ + end};
  return Pick(Indices(list_->data() + begin, list_->data() + end));
}

Pick Pick::within(const Pick& outer) const {
  if (size_ == outer.size_ || size_ == 0) return {0, size_};
  if (is_range()) return {outer.place_of(first_), outer.place_of(first_) + size_};
  Indices places = indices();
  for (std::size_t& index : places) index = outer.place_of(index);
  return Pick(std::move(places));
}

Region whole_region(const Shape& shape) {
  Region region;
  region.reserve(shape.size());
  for (const std::size_t extent : shape) region.emplace_back(0, extent);
  return region;
}

Shape extents_of(const Region& region) {
  Shape shape(region.size());
  std::ranges::transform(region, shape.begin(), &Pick::size);
  return shape;
}

std::size_t size_of(const Region& region) {
  std::size_t size = 1;
  for (const Pick& pick : region) size *= pick.size();
  return size;
}

bool covers(const Region& outer, const Region& inner) {
  return std::ranges::equal(outer, inner, &Pick::covers);
}

Region united(const Region& a, const Region& b) {
  Region both(a.size());
  std::ranges::transform(a, b, both.begin(), &Pick::united);
  return both;
}

Region within(const Region& inner, const Region& outer) {
  Region places(inner.size());
  std::ranges::transform(inner, outer, places.begin(), &Pick::within);
  return places;
}

Indices positions_of(std::span<const Pick> region, std::span<const std::size_t> shape) {
  Indices positions{0};
  for (std::size_t axis = 0; axis < region.size(); ++axis) {
    Indices next;
    next.reserve(positions.size() * region[axis].size());
    for (const std::size_t outer : positions) {
      for (std::size_t i = 0; i < region[axis].size(); ++i)
        next.push_back(outer * shape[axis] + region[axis][i]);
    }
    positions = std::move(next);
  }
  return positions;
}

Region hull_of(const Indices& positions, std::span<const std::size_t> shape) {
  Region region(shape.size());
  Indices rest = positions;
  for (std::size_t axis = shape.size(); axis-- > 1;) {
    Indices along(rest.size());
    for (std::size_t i = 0; i < rest.size(); ++i)
      along[i] = std::exchange(rest[i], rest[i] / shape[axis]) % shape[axis];
    region[axis] = Pick(std::move(along));
  }
  if (!region.empty()) region[0] = Pick(std::move(rest));
  return region;
}

}  // namespace fewbits::detail::diagnosis
