#include "causes/split_orders.hpp"

#include <set>

#include "matmul/depth_cuts.hpp"
#include "matmul/device/devices.hpp"

namespace fewbits::detail::diagnosis {
namespace {

struct SplitHabit {
  std::size_t tile;
  Accumulator::Cut cut;
  std::size_t most_splits;
};

// The recordings have up to 6 splits on an H100, and up to 32 on an RTX 4060.
constexpr auto kCublasFp8 = std::to_array<std::pair<Device, SplitHabit>>({
    {Device::h100, {128, Accumulator::Cut::contiguous, 16}},
    {Device::ada, {64, Accumulator::Cut::interleaved, 32}},
});
constexpr std::size_t kCublasPromotion = 128;

constexpr auto kCommonHabits = std::to_array<SplitHabit>({
    {0, Accumulator::Cut::contiguous, 16},
    {64, Accumulator::Cut::contiguous, 16},
    {128, Accumulator::Cut::contiguous, 16},
    {64, Accumulator::Cut::interleaved, 16},
    {128, Accumulator::Cut::interleaved, 16},
});

class SplitList {
 public:
  SplitList(const SumRules& summation, std::size_t depth)
      : a_(summation.summed(0)), b_(summation.summed(1)), depth_(depth) {}

  void add_cublas(const Accumulator& chain) {
    for (const auto& [device, habit] : kCublasFp8) {
      if (device == chain.device && a_.bits() == 8) add(chain, habit);
    }
  }

  void add(Accumulator order, const SplitHabit& habit) {
    const std::optional<DeviceRow> row = find_device_row(order.device, order.partials, a_, b_);
    if (!row) return;
    SplitFamily& family = families.emplace_back();
    order.tile = habit.tile;
    order.cut = habit.cut;
    for (order.split_k = 2; order.split_k <= habit.most_splits; ++order.split_k) {
      for (const auto reduce : {Accumulator::Reduce::ascending, Accumulator::Reduce::folded}) {
        order.reduce = reduce;
        if (is_new(order, DepthCuts::of(order, row->length, depth_))) family.push_back(order);
      }
    }
  }

  std::vector<SplitFamily> families;

 private:
  bool is_new(const Accumulator& order, const DepthCuts& cuts) {
    std::vector<std::size_t> key{static_cast<std::size_t>(order.device),
                                 static_cast<std::size_t>(order.partials.bits()), order.promote,
                                 cuts.has_pairs()};
    for (std::size_t index = 0; index < order.split_k; ++index) {
      const Split split = cuts.split(index);
      if (split.size == 0) return false;
      key.insert(key.end(), {split.begin, split.size});
    }
    return seen_.insert(std::move(key)).second;
  }

  Format a_;
  Format b_;
  std::size_t depth_;
  std::set<std::vector<std::size_t>> seen_;
};

}  // namespace

std::vector<SplitFamily> split_orders(const SumRules& summation, std::size_t depth) {
  SplitList list(summation, depth);
  if (const Accumulator& declared = summation.accumulate;
      declared.kind == Accumulator::Kind::device) {
    list.add_cublas(declared);
    for (const SplitHabit& habit : kCommonHabits) list.add(declared, habit);
  }
  Accumulator chain;
  chain.kind = Accumulator::Kind::device;
  for (const auto& [device, habit] : kCublasFp8) {
    chain.device = device;
    for (const std::size_t promote : {kCublasPromotion, std::size_t{0}}) {
      chain.promote = promote;
      list.add_cublas(chain);
    }
  }
  return std::move(list.families);
}

}  // namespace fewbits::detail::diagnosis
