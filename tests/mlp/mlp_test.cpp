#include "fewbits/mlp.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <vector>

#include "cast/draws/philox.hpp"
#include "support/runtime.hpp"
#include "trial/job.hpp"
#include "trial/normal.hpp"

namespace fewbits::test {
namespace {

std::vector<std::byte> bytes_of(const Tensor& tensor) {
  return {tensor.data, tensor.data + tensor.size() * tensor.type.bytes};
}

TEST(Mlp, ComputesASmallLayerByHand) {
  const std::vector<float> x{1, -2};
  const std::vector<float> up{1, 2, 3, 4, 0.5, -1};
  const std::vector<float> down{1, 10, 100};
  const std::vector<float> b_up{0, 1, 0};
  const std::vector<float> b_down{0.25};
  const Mlp mlp(TensorView(up, {2, 3}), TensorView(down, {3, 1}),
                {.b_up = b_up, .b_down = b_down, .activation = Activation::relu});
  const MlpCheckpoints stages = mlp.checkpoints(TensorView(x));
  EXPECT_THAT(stages.up.values<const float>(), testing::ElementsAre(-7, 2, 5));
  EXPECT_THAT(stages.act.values<const float>(), testing::ElementsAre(0, 2, 5));
  // 520.25 is a tie in fp16.
  EXPECT_THAT(stages.down.values<const float>(), testing::ElementsAre(520));
}

TEST(Mlp, HasTheSameBitsOnEveryInstructionSetAndThreadCount) {
  for (const std::size_t rows : {1, 27}) {
    detail::MlpTensors tensors = detail::generate_mlp({rows, 150, 270}, 1);
    if (rows == 1) tensors.w_gate = detail::normal_tensor({150, 270}, 0.01, 2, 0);
    for (const char* operands : {"fp16", "bf16", "e4m3fn@auto", "f152"}) {
      std::vector<std::byte> first;
      for_each_isa([&] {
        for_each_thread_count([&] {
          const detail::MlpJob job(tensors, {.operands = operands, .output = "fp32"});
          const std::vector<std::byte> actual = bytes_of(job.mlp()(tensors.x));
          if (first.empty()) first = actual;
          EXPECT_TRUE(actual == first) << operands;
        });
      });
    }
  }
}

// Other tests show that these results are right. This one holds every processor, compiler and
// release to the bits of x86-64 with GCC, seeded streams included.
TEST(Mlp, HasTheSameBitsOnEveryMachine) {
  const detail::MlpTensors tensors = detail::generate_mlp({9, 96, 200}, 1);
  std::uint64_t hash = 0;
  for (const auto& [activation, operands, accumulate] :
       std::vector<std::tuple<const char*, const char*, const char*>>{
           {"gelu", "fp32", "fp32"},
           {"gelu-tanh", "f143@2^-2", "ipu"},
           {"gelu-quick", "e4m3fn@auto", "h100,promote=32"},
           {"silu", "nvfp4", "exact"},
           {"gelu", "mxfp6-e2m3", "fp32"},
           {"relu", "bf16,rounding=stochastic,seed=1", "mi300"},
           {"silu", "fp16", "fp16/16,rounding=stochastic,seed=2"}}) {
    const detail::MlpJob job(tensors, {.activation = parse_activation(activation),
                                       .operands = operands,
                                       .accumulate = accumulate,
                                       .output = "fp32"});
    for (const std::byte byte : bytes_of(job.mlp()(tensors.x))) {
      hash = (hash ^ static_cast<std::uint64_t>(byte)) * 0x100000001B3;  // As in FNV-1a.
    }
  }
  EXPECT_EQ(hash, 6109982770634363446U);
}

TEST(NormalTensor, IsThePolarMethodOnPhiloxWords) {
  constexpr std::uint64_t kSeed = 12;
  constexpr std::uint64_t kStream = 3;
  const Tensor tensor = detail::normal_tensor({400}, 4, kSeed, kStream);
  std::size_t checked = 0;
  for (std::size_t pair = 0; pair < 200; ++pair) {
    const auto words = detail::philox(kSeed, kStream << 56 | pair);
    const double u = (words[0] + 0.5) / 0x1p31 - 1;
    const double v = (words[1] + 0.5) / 0x1p31 - 1;
    const double square = u * u + v * v;
    if (square >= 1) continue;
    const double factor = 2 * std::sqrt(-2 * std::log(square) / square);
    EXPECT_EQ(tensor.values<float>()[2 * pair], static_cast<float>(u * factor));
    EXPECT_EQ(tensor.values<float>()[2 * pair + 1], static_cast<float>(v * factor));
    ++checked;
  }
  EXPECT_GT(checked, 100);
}

TEST(NormalTensor, FollowsTheNormalDistribution) {
  constexpr std::size_t kCount = 100'001;
  const Tensor tensor = detail::normal_tensor({kCount}, 1, 0, 0);
  for (const float limit : {-3.0F, -1.0F, 0.0F, 0.5F, 2.0F}) {
    const double chance = std::erfc(-limit / std::sqrt(2.0)) / 2;
    const auto below =
        std::ranges::count_if(tensor.values<float>(), [&](float x) { return x < limit; });
    EXPECT_NEAR(below, chance * kCount, 5 * std::sqrt(chance * (1 - chance) * kCount));
  }
  for_each_thread_count(
      [&] { EXPECT_TRUE(bytes_of(detail::normal_tensor({kCount}, 1, 0, 0)) == bytes_of(tensor)); });
}

}  // namespace
}  // namespace fewbits::test
