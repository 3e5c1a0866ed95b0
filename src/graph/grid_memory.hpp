#pragma once

#include <cstddef>
#include <memory>

namespace fewbits::detail::diagnosis {

/// While one is in scope, its thread uses the memory of large grids again. A fresh page costs more
/// than most of what is computed on it.
class GridMemory {
 public:
  GridMemory();
  GridMemory(const GridMemory&) = delete;
  GridMemory& operator=(const GridMemory&) = delete;
  ~GridMemory();

  static std::shared_ptr<void> take(std::size_t bytes);

 private:
  struct Spares;
  std::shared_ptr<Spares> spares_;
  GridMemory* outer_;
};

}  // namespace fewbits::detail::diagnosis
