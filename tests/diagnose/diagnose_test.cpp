// The statistics are tested from Python, against devices that share no code with the library. These
// tests cover the C++ interface, and take each part of the engine past the sanitizers.

#include "fewbits/diagnose.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <random>

#include "fewbits/activation.hpp"
#include "fewbits/cast.hpp"
#include "fewbits/runtime.hpp"

namespace fewbits {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::size_t kRows = 12;
constexpr std::size_t kDepth = 72;
constexpr std::size_t kColumns = 20;

Tensor normal_values(const Shape& shape, float sd, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, sd);
  Tensor tensor(ElementType::of<float>(), shape);
  for (float& value : tensor.values<float>()) value = normal(random);
  return tensor;
}

/// The declared product, and copies of its parts for a test to spoil.
struct Product {
  Tensor a = normal_values({kRows, kDepth}, 1, 1);
  Tensor b = normal_values({kDepth, kColumns}, 0.1F, 2);
  Tensor bias = normal_values({kColumns}, 0.3F, 3);
  MatmulOptions options;

  Product() {
    quantize(a, a, "e4m3fn");
    options.bias = bias;
    options.operands = "e4m3fn";
    options.output = "fp16";
  }

  [[nodiscard]] Tensor run() const { return matmul(a, b, options); }

  [[nodiscard]] Case with_actual(const Tensor& actual) const {
    Stage stage;
    stage.name = "y";
    stage.inputs = {"a", "b", "bias"};
    stage.operands = options.operands;
    stage.accumulate = options.accumulate;
    stage.output = options.output;
    stage.actual = actual;
    return {{{"a", a}, {"b", b}, {"bias", bias}}, {stage}};
  }
};

void scale_where(const Tensor& tensor, float factor,
                 const std::function<bool(std::size_t)>& chosen) {
  for (std::size_t i = 0; i < tensor.size(); ++i) {
    if (chosen(i)) tensor.values<float>()[i] *= factor;
  }
}

TEST(Diagnose, DescribesAHealthyProduct) {
  Product product;
  // Long enough for ascending k to be the noisiest order, which the prediction is for.
  product.a = normal_values({kRows, 512}, 1, 1);
  product.b = normal_values({512, kColumns}, 0.1F, 2);
  product.options.accumulate = "fp16/16";
  const Diagnosis result = diagnose(product.with_actual(product.run()));
  EXPECT_EQ(result.verdict, Verdict::rounding);
  EXPECT_FALSE(result.first_fault);
  const StageDiagnosis& stage = result.stages.at(0);
  EXPECT_THAT(stage.matching_devices, Contains("fp16/16"));
  EXPECT_LT(stage.rms_over_noise, 1);
  EXPECT_GT(stage.rms_over_noise, 0.3);

  const NoiseHistogram& histogram = stage.histogram;
  double observed = 0;
  double predicted = 0;
  for (std::size_t bin = 0; bin < histogram.edges.size(); ++bin) {
    observed += histogram.observed[bin];
    predicted += histogram.predicted[bin];
    EXPECT_NEAR(observed, predicted, 0.2 * kRows * kColumns) << "below bin " << bin;
  }
  EXPECT_EQ(observed, kRows * kColumns);
  EXPECT_NEAR(predicted, observed, 1e-6);
}

TEST(Diagnose, NamesEachCauseOfAProduct) {
  const std::vector<std::pair<Cause, std::function<void(Product&)>>> faults{
      {Cause::scale,
       [](Product& p) { scale_where(p.a, 2, [](auto i) { return i / kDepth == 5; }); }},
      {Cause::scale,
       [](Product& p) { scale_where(p.a, 2, [](auto i) { return i % kDepth < 32; }); }},
      {Cause::k_tail,
       [](Product& p) { scale_where(p.a, 0, [](auto i) { return i % kDepth > 60; }); }},
      {Cause::missing_bias, [](Product& p) { p.options.bias.reset(); }},
      {Cause::transposed,
       [](Product& p) {
         p.b.shape = {kColumns, kDepth};
         p.b = p.b.transposed();
       }},
      {Cause::accumulator, [](Product& p) { p.options.accumulate = "bf16/16,split_k=2"; }},
      {Cause::rounding_mode, [](Product& p) { p.options.output = "fp16,rounding=toward-zero"; }},
      {Cause::flush_to_zero, [](Product& p) { p.options.operands = "e4m3fn,subnormals=off"; }},
      {Cause::overflow,
       [](Product& p) {
         for (float& value : p.a.values<float>()) value = std::clamp(value, -1.5F, 1.5F);
       }},
      {Cause::unknown, [](Product& p) { std::ranges::reverse(p.a.values<float>()); }},
  };
  for (const auto& [cause, spoil] : faults) {
    Product device;
    spoil(device);
    const Diagnosis result = diagnose(Product().with_actual(device.run()));
    ASSERT_EQ(result.verdict, Verdict::fault) << to_string(cause);
    EXPECT_EQ(to_string(result.first_fault->cause), to_string(cause)) << result.sentence;
  }
}

TEST(Diagnose, OneWrongElementStaysVisibleOnTheMap) {
  Product product;
  product.a = normal_values({400, kDepth}, 1, 1);
  const Tensor actual = product.run();
  actual.values<float>()[333 * kColumns + 7] = NAN;
  const Diagnosis result = diagnose(product.with_actual(actual));
  EXPECT_EQ(result.first_fault->cause, Cause::region);
  EXPECT_THAT(result.first_fault->pattern.rows, ElementsAre(333));
  const NoiseMap& map = result.stages[0].map;
  EXPECT_GT(map.rows_per_cell, 1U);
  EXPECT_TRUE(std::isinf(map.cells.at(333 / map.rows_per_cell * map.columns + 7)));
  EXPECT_EQ(std::ranges::count_if(map.cells, [](float cell) { return cell > 1.5; }), 1);
}

Case layer_with_last_checkpoint(const char* operands, Activation used) {
  Product product;
  product.options.operands = operands;
  Case layer = product.with_actual({});
  layer.stages[0].actual.reset();
  const Tensor hidden = product.run();
  activate(hidden, hidden, used);
  quantize(hidden, hidden, "fp16");
  const Tensor w = normal_values({kColumns, 24}, 0.2F, 4);
  layer.tensors.emplace("w", w);
  layer.stages.resize(3, layer.stages[0]);
  layer.stages[1] = {};
  layer.stages[1].name = "act";
  layer.stages[1].op = "gelu";
  layer.stages[1].inputs = {"y"};
  layer.stages[1].output = "fp16";
  layer.stages[2].name = "down";
  layer.stages[2].inputs = {"act", "w"};
  product.options.bias.reset();
  layer.stages[2].actual = matmul(hidden, w, product.options);
  return layer;
}

TEST(Diagnose, CarriesNoiseThroughEveryKindOfCast) {
  for (const char* operands : {"fp16", "e4m3fn@auto", "e4m3fn@auto-row", "mxfp8-e4m3", "nvfp4",
                               "bf16,rounding=stochastic,seed=1"}) {
    const Diagnosis healthy = diagnose(layer_with_last_checkpoint(operands, Activation::gelu));
    EXPECT_EQ(healthy.verdict, Verdict::rounding) << operands << ": " << healthy.sentence;
    EXPECT_THAT(healthy.stages[2].replayed, ElementsAre("y", "act", "down"));
    const Diagnosis faulty = diagnose(layer_with_last_checkpoint(operands, Activation::silu));
    EXPECT_THAT(faulty.sentence, HasSubstr("act: the device computes silu")) << operands;
  }
}

TEST(Diagnose, DoesNotDependOnThreads) {
  Product product;
  product.a = normal_values({4000, kDepth}, 1, 1);
  product.options.accumulate = "fp16/16";
  const Case input = product.with_actual(product.run());
  const int before = threads();
  set_threads(1);
  const StageDiagnosis one = diagnose(input).stages[0];
  set_threads(3);
  const StageDiagnosis three = diagnose(input).stages[0];
  set_threads(before);
  EXPECT_EQ(one.rms_over_noise, three.rms_over_noise);
  EXPECT_EQ(one.map.cells, three.map.cells);
  EXPECT_EQ(one.blind_spot.scale_error, three.blind_spot.scale_error);
}

TEST(Diagnose, RefusesToStartWhereThereIsNothingToJudge) {
  const Case layer = layer_with_last_checkpoint("fp16", Activation::gelu);
  for (const char* from : {"act", "down", "dwon"}) {
    EXPECT_THROW(diagnose(layer, {.from = from}), Error) << from;
  }
}

}  // namespace
}  // namespace fewbits
