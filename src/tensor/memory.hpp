#pragma once

#include <cstddef>
#include <memory>

namespace fewbits::detail {

/// Uninitialised bytes, aligned to a cache line. Large blocks ask for huge pages, since their page
/// faults can cost more than the cast that fills them.
std::shared_ptr<void> allocate(std::size_t bytes);

/// Uninitialised working memory from `allocate`. Copies share it.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t count) : storage_(allocate(count * sizeof(T))), size_(count) {}

  [[nodiscard]] T* data() const { return static_cast<T*>(storage_.get()); }
  [[nodiscard]] std::size_t size() const { return size_; }
  T& operator[](std::size_t index) const { return data()[index]; }

 private:
  std::shared_ptr<void> storage_;
  std::size_t size_ = 0;
};

}  // namespace fewbits::detail
