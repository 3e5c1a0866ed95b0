// Every float32 input of every activation: the error bound, and the same bits on each vector
// instruction set. The scalar definition is far slower, and takes every 61st input.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <mutex>
#include <string_view>
#include <vector>

#include "activation/definition.hpp"
#include "activation/runs.hpp"
#include "core/isa.hpp"
#include "core/parallel.hpp"
#include "support/runtime.hpp"

namespace fewbits::detail {
namespace {

constexpr std::size_t kBatch = std::size_t{1} << 16;
constexpr std::size_t kBatches = (std::size_t{1} << 32) / kBatch;

struct Worst {
  double ulps = 0;
  float input = 0;
};

struct Findings {
  std::array<Worst, 2> worst;  ///< On the main path, and in the tail.
  std::size_t differences = 0;
};

/// The reference, with shortcuts for the many inputs where it is a limit or a short series.
double exact_value(Activation activation, double slope, double x) {
  if (std::abs(x) < 0x1p-16) return x * (0.5 + slope * x);
  if (std::abs(x) > 256) return x > 0 ? x : -0.0;
  return activation_reference(activation, x);
}

double ulps_off(float result, double exact) {
  if (std::signbit(result) != std::signbit(exact) || std::isnan(result)) return INFINITY;
  if (result == exact) return 0;
  const auto field =
      std::max<std::uint64_t>(std::bit_cast<std::uint64_t>(std::abs(exact)) >> 52, 1023 - 126);
  return std::abs(result - exact) * std::bit_cast<double>((2 * 1023 + 23 - field) << 52);
}

void fill_inputs(std::size_t batch, std::vector<float>& x) {
  for (std::size_t i = 0; i < kBatch; ++i) {
    x[i] = std::bit_cast<float>(static_cast<std::uint32_t>(batch * kBatch + i));
  }
}

void judge(Activation activation, const std::vector<float>& x, const std::vector<float>& y,
           Findings& findings) {
  constexpr double kSmall = 0x1p-16;
  const double slope = (activation_reference(activation, kSmall) / kSmall - 0.5) / kSmall;
  const float tail = ranges_of(activation).tail;
  for (std::size_t i = 0; i < kBatch; ++i) {
    if (std::isnan(x[i])) {
      findings.differences += std::bit_cast<std::uint32_t>(y[i]) != 0x7FC00000;
      continue;
    }
    const double ulps = ulps_off(y[i], exact_value(activation, slope, x[i]));
    Worst& worst = findings.worst[x[i] < tail ? 1 : 0];
    if (!(ulps <= worst.ulps)) worst = {std::isnan(ulps) ? INFINITY : ulps, x[i]};
  }
  for (std::size_t i = 0; i < kBatch; i += 61) {
    findings.differences += std::bit_cast<std::uint32_t>(y[i]) !=
                            std::bit_cast<std::uint32_t>(activation_definition(activation, x[i]));
  }
}

/// One hash of the results per batch. With `findings`, also judges them.
std::vector<std::uint64_t> sweep(Activation activation, Findings* findings) {
  std::vector<std::uint64_t> hashes(kBatches);
  std::mutex mutex;
  parallel_for(kBatches, 64, [&](std::size_t begin, std::size_t end) {
    std::vector<float> x(kBatch);
    std::vector<float> y(kBatch);
    Findings own;
    for (std::size_t batch = begin; batch < end; ++batch) {
      fill_inputs(batch, x);
      activate_run(activation, x.data(), y.data(), kBatch);
      hashes[batch] =
          std::hash<std::string_view>()({reinterpret_cast<char*>(y.data()), 4 * kBatch});
      if (findings != nullptr) judge(activation, x, y, own);
    }
    if (findings == nullptr) return;
    const std::scoped_lock lock(mutex);
    findings->differences += own.differences;
    for (std::size_t i = 0; i < own.worst.size(); ++i) {
      findings->worst[i] = std::ranges::max(findings->worst[i], own.worst[i], {}, &Worst::ulps);
    }
  });
  return hashes;
}

TEST(Activations, EveryInputIsWithin4Ulp) {
  for (const Activation activation :
       {Activation::gelu, Activation::gelu_tanh, Activation::gelu_quick, Activation::silu}) {
    Findings findings;
    set_active_isa(available_isas().front());
    const std::vector<std::uint64_t> hashes = sweep(activation, &findings);
    const auto [main, tail] = findings.worst;
    fmt::print("{}: {:.3f} ULP at {} on the main path, {:.3f} ULP at {} in the tail\n",
               to_string(activation), main.ulps, main.input, tail.ulps, tail.input);
    EXPECT_LE(std::max(main.ulps, tail.ulps), 4);
    EXPECT_EQ(findings.differences, 0U);
    for (const Isa isa : available_isas()) {
      if (isa == available_isas().front() || isa == Isa::scalar) continue;
      set_active_isa(isa);
      EXPECT_TRUE(sweep(activation, nullptr) == hashes) << to_string(isa);
    }
  }
}

}  // namespace
}  // namespace fewbits::detail
