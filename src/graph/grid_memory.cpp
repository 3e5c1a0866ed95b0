#include "graph/grid_memory.hpp"

#include <map>
#include <mutex>
#include <utility>

#include "tensor/memory.hpp"

namespace fewbits::detail::diagnosis {
namespace {

thread_local GridMemory* memory_in_scope = nullptr;

}  // namespace

struct GridMemory::Spares {
  using Block = std::pair<std::size_t, std::shared_ptr<void>>;

  std::mutex mutex;
  std::multimap<std::size_t, std::shared_ptr<void>> by_size;

  Block take(std::size_t bytes) {
    const std::scoped_lock lock(mutex);
    if (const auto fit = by_size.lower_bound(bytes);
        fit != by_size.end() && fit->first <= 2 * bytes) {
      auto spare = by_size.extract(fit);
      return {spare.key(), std::move(spare.mapped())};
    }
    // Spares make way for a new block, so that they do not raise the peak.
    for (std::size_t freed = 0; freed < bytes && !by_size.empty(); by_size.erase(by_size.begin())) {
      freed += by_size.begin()->first;
    }
    return {bytes, allocate(bytes)};
  }
};

GridMemory::GridMemory()
    : spares_(std::make_shared<Spares>()), outer_(std::exchange(memory_in_scope, this)) {}

GridMemory::~GridMemory() { memory_in_scope = outer_; }

std::shared_ptr<void> GridMemory::take(std::size_t bytes) {
  constexpr std::size_t kLarge = std::size_t{128} << 10;  // From here on, malloc maps fresh pages.
  if (memory_in_scope == nullptr || bytes < kLarge) return allocate(bytes);
  Spares::Block block = memory_in_scope->spares_->take(bytes);
  void* const address = block.second.get();
  return {address, [spares = memory_in_scope->spares_, block = std::move(block)](void*) mutable {
            const std::scoped_lock lock(spares->mutex);
            spares->by_size.insert(std::move(block));
          }};
}

}  // namespace fewbits::detail::diagnosis
