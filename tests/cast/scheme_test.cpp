// The arithmetic of each kind of checkpoint, held as a Scheme, against its formula written out.

#include <functional>
#include <random>
#include <vector>

#include "fewbits/cast.hpp"
#include "fewbits/io.hpp"
#include "fewbits/matmul.hpp"
#include "support/runtime.hpp"

namespace fewbits {
namespace {

using testing::HasSubstr;
using enum Level::Role;

constexpr std::size_t kRows = 6;
constexpr std::size_t kColumns = 96;
const Shape kShape{kRows, kColumns};

Tensor random_bytes(const Shape& shape, int count) {
  std::mt19937 random(count + element_count(shape));
  Tensor bytes(ElementType::of<std::uint8_t>(), shape);
  for (std::uint8_t& byte : bytes.values<std::uint8_t>()) byte = random() % count;
  return bytes;
}

/// Multiples of 1/8 from -1 to 1, so that every formula here is exact.
Tensor random_eighths(const Shape& shape) {
  const Tensor bytes = random_bytes(shape, 17);
  Tensor floats(ElementType::of<float>(), shape);
  for (std::size_t i = 0; i < floats.size(); ++i) {
    floats.values<float>()[i] = static_cast<float>(bytes.values<std::uint8_t>()[i] - 8) / 8;
  }
  return floats;
}

float at(const Tensor& numbers, std::size_t index) {
  if (numbers.type.bytes == 1) return numbers.values<std::uint8_t>()[index];
  return numbers.values<float>()[index];
}

std::vector<float> floats_of(const TensorView& view) {
  const Tensor copy = Tensor::copy_of(view);
  return {copy.values<float>().begin(), copy.values<float>().end()};
}

/// `formula` takes an element's place in C order.
void expect_formula(const Quantized& tensor, const std::function<float(std::size_t)>& formula) {
  std::vector<float> real(kRows * kColumns);
  for (std::size_t i = 0; i < real.size(); ++i) real[i] = formula(i);
  const TensorView expected(real, kShape);
  EXPECT_EQ(floats_of(tensor.dequantize()), real);
  EXPECT_EQ(floats_of(tensor.transposed().dequantize()), floats_of(expected.transposed()));

  const std::string file = testing::TempDir() +
                           testing::UnitTest::GetInstance()->current_test_info()->name() +
                           ".safetensors";
  save(file, tensor);
  EXPECT_EQ(floats_of(load({file})), real);
  EXPECT_EQ(load_quantized({file}).scheme(), tensor.as_tiles().scheme());
  std::filesystem::remove(file);

  const Tensor x = random_eighths({5, kColumns});
  const Tensor product = matmul(x, expected.transposed(), {.accumulate = "exact"});
  test::for_each_isa([&] {
    for (const char* accumulate : {"exact", "fp32", "fp32/8"}) {
      EXPECT_EQ(floats_of(matmul(x, tensor.transposed(), {.accumulate = accumulate})),
                floats_of(product))
          << accumulate;
    }
    EXPECT_EQ(floats_of(matmul(tensor, x.transposed())), floats_of(product.transposed()));
  });
}

TEST(Scheme, HoldsNegativeAndZeroScalesOnCodesWithAFixedZero) {
  const Tensor q = random_bytes(kShape, 16);
  const Tensor d = random_eighths({kRows, 3});
  d.values<float>()[1] = 0;
  expect_formula({q, "uint4,zero=8,group=32", d},
                 [&](std::size_t i) { return at(d, i / 32) * (at(q, i) - 8); });
}

TEST(Scheme, HoldsTwoLevelsOfScalesAndOfOffsets) {
  const Tensor q = random_bytes(kShape, 16);
  const Tensor s = random_bytes({kRows, 6}, 64);
  const Tensor t = random_bytes({kRows, 6}, 61);
  const Tensor d = random_eighths({kRows, 2});
  const Tensor m = random_eighths({kRows, 1});
  const Format six_bits = Format::integers(6, false);
  const Scheme scheme{Format::integers(4, false),
                      {{scale, {1, 16}, six_bits},
                       {scale, {1, 48}},
                       {offset, {1, 16}, six_bits},
                       {offset, {1, 96}}}};
  expect_formula({scheme, q, {s, d, t, m}}, [&](std::size_t i) {
    return at(d, i / 48) * at(s, i / 16) * at(q, i) + at(m, i / 96) * at(t, i / 16);
  });
}

TEST(Scheme, HoldsATableUnderScalesWhoseBlocksDoNotNest) {
  const Tensor q = random_bytes(kShape, 16);
  const Tensor s = random_bytes({kRows, 4}, 64);
  const Tensor d = random_eighths({kRows, 3});
  const std::vector<float> table{-127, -104, -83, -65, -49, -35, -22, -10,
                                 1,    13,   25,  38,  53,  69,  89,  113};
  const Scheme scheme{Format::iq4_nl(),
                      {{scale, {1, 24}, Format::parse("uint6,zero=32")}, {scale, {1, 32}}}};
  expect_formula({scheme, q, {s, d}}, [&](std::size_t i) {
    return at(d, i / 32) * (at(s, i / 24) - 32) * table[static_cast<std::size_t>(at(q, i))];
  });
}

TEST(Scheme, HoldsALevelThatDivides) {
  const Tensor q = random_bytes(kShape, 128);
  const Tensor s = random_eighths({2, 6});
  const std::vector<float> global{4};
  const Scheme scheme{Format::integers(8, true), {{scale, {4, 16}}, {divisor, kShape}}};
  expect_formula({scheme, q, {s, Tensor::copy_of({global, {}})}}, [&](std::size_t i) {
    return at(q, i) * at(s, i / kColumns / 4 * 6 + i % kColumns / 16) / 4;
  });
}

TEST(Scheme, HoldsRunsThatCrossRows) {
  const Tensor q = random_bytes(kShape, 8);
  const Tensor s = random_eighths({15});
  const Scheme scheme{Format::integers(4, true), {{scale, {40}}}, Grouping::runs};
  expect_formula({scheme, q, {s}}, [&](std::size_t i) { return at(q, i) * at(s, i / 40); });
}

TEST(Scheme, HoldsZeroPointsUnderAGroupIndex) {
  const Tensor q = random_bytes(kShape, 16);
  const Tensor s = random_eighths({kRows, 3});
  const Tensor z = random_bytes({kRows, 3}, 16);
  const Tensor index = random_bytes({kColumns}, 3);
  const Format uint4 = Format::integers(4, false);
  const Scheme scheme{uint4, {{scale, {1, 40}}, {zero, {1, 40}, uint4}}, Grouping::index};
  expect_formula({scheme, q, {s, z}, index}, [&](std::size_t i) {
    const std::size_t group = i / kColumns * 3 + static_cast<std::size_t>(at(index, i % kColumns));
    return (at(q, i) - at(z, group)) * at(s, group);
  });

  index.values<std::uint8_t>()[7] = 3;
  const auto error = [&](const std::vector<Tensor>& levels, const std::optional<Tensor>& groups) {
    return test::error_of([&] { return Quantized(scheme, q, levels, groups); });
  };
  EXPECT_THAT(error({s, z}, index), HasSubstr("index at [7] is 3, but there are 3 groups"));
  EXPECT_THAT(error({s, z}, {}), HasSubstr("a group index goes with"));
  EXPECT_THAT(error({s}, index), HasSubstr("has 2 levels"));
  EXPECT_THAT(error({s, q}, index), HasSubstr("need zero points of shape [6, 3], not [6, 96]"));
}

}  // namespace
}  // namespace fewbits
