#include "fewbits/case.hpp"

#include <filesystem>
#include <numeric>
#include <string>
#include <vector>

#include "case/node.hpp"
#include "support/runtime.hpp"

namespace fewbits {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

Tensor counting(const Shape& shape) {
  Tensor tensor(ElementType::of<float>(), shape);
  std::iota(tensor.values<float>().begin(), tensor.values<float>().end(), 1.0F);
  return tensor;
}

std::vector<float> values_of(const CaseTensor& tensor) {
  const auto* quantized = std::get_if<Quantized>(&tensor);
  const Tensor dense =
      quantized != nullptr ? quantized->dequantize() : Tensor::copy_of(std::get<Tensor>(tensor));
  return {dense.values<float>().begin(), dense.values<float>().end()};
}

Case gated_layer() {
  return {
      .tensors = {{"x", counting({2, 3, 4})}, {"w", counting({5, 4})}, {"b", counting({5})}},
      .stages = {{.name = "up", .inputs = {"x", "w", "b"}, .attributes = {{"transpose_b", true}}},
                 {.name = "act", .op = "gelu", .inputs = {"up"}},
                 {.name = "gated", .op = Op::mul, .inputs = {"b", "act"}},
                 {.name = "down", .inputs = {"gated", "w"}, .actual = counting({6, 4})}}};
}

TEST(Validate, InfersShapesThroughAGraph) {
  EXPECT_THAT(validate(gated_layer()),
              ElementsAre(Shape{2, 3, 5}, Shape{2, 3, 5}, Shape{2, 3, 5}, Shape{2, 3, 4}));
}

TEST(Validate, NamesTheStageAndTheMistake) {
  const auto error_after = [](const auto& change) {
    Case broken = gated_layer();
    change(broken.stages);
    return test::error_of([&] { validate(broken); });
  };
  EXPECT_THAT(error_after([](auto& s) { s[0].attributes.clear(); }),
              HasSubstr("k is 4 in one and 5 in the other; set transpose_b = true"));
  EXPECT_THAT(error_after([](auto& s) { s[1].inputs = {"down"}; }),
              StartsWith("stage 'act': 'down' is a later stage"));
  EXPECT_THAT(error_after([](auto& s) { s[1].inputs = {"act"}; }), HasSubstr("its own input"));
  EXPECT_THAT(error_after([](auto& s) { s[2].inputs = {"act"}; }), HasSubstr("mul takes 2 inputs"));
  EXPECT_THAT(error_after([](auto& s) { s[2].name = "x"; }), HasSubstr("a tensor has this name"));
  EXPECT_THAT(error_after([](auto& s) { s[3].inputs.push_back("b"); }),
              HasSubstr("the bias 'b' [5] does not fit"));
  EXPECT_THAT(error_after([](auto& s) { s[3].reference = counting({4, 6}); }),
              HasSubstr("reference: its shape is [4, 6], but the stage gives [2, 3, 4]"));
  EXPECT_THAT(error_after([](auto& s) { s[3].actual.reset(); }), HasSubstr("nothing to judge"));
}

TEST(WriteCase, IsReadBackWhateverTheNames) {
  const std::string odd = "../a \"b\"\\\n\xC3\xA9:c";
  const Tensor x = counting({32, 2}).transposed();
  const Case written{.tensors = {{odd, x},
                                 {"w", block_quantize(counting({3, 32}), "mxfp4")},
                                 {"W", counting({3})}},
                     .stages = {{.name = "w.actual",
                                 .inputs = {odd, "w", "W"},
                                 .attributes = {{"transpose_b", true}},
                                 .operands = {"e4m3fn@0.0123", "mxfp4"},
                                 .accumulate = "fp16/16,split_k=2",
                                 .output = "bf16",
                                 .reference = counting({2, 3})},
                                {.name = "act",
                                 .op = "silu",
                                 .inputs = {"w.actual"},
                                 .compute = Format::fp16(),
                                 .actual = counting({2, 3})}}};
  const auto folder = std::filesystem::path(::testing::TempDir()) / "fewbits-case" / "new";
  const Case read = read_case(write_case(written, folder));
  std::filesystem::remove_all(folder.parent_path());

  for (const auto& [name, tensor] : written.tensors) {
    EXPECT_EQ(read.tensors.at(name).index(), tensor.index()) << name;
    EXPECT_EQ(values_of(read.tensors.at(name)), values_of(tensor)) << name;
  }
  ASSERT_EQ(read.stages.size(), 2U);
  const Stage& product = read.stages[0];
  EXPECT_EQ(product.inputs, written.stages[0].inputs);
  EXPECT_EQ(product.attributes, written.stages[0].attributes);
  EXPECT_EQ(product.operands.a.scale, written.stages[0].operands.a.scale);
  EXPECT_TRUE(product.operands.b.has_coded_scales());
  EXPECT_EQ(product.accumulate.split_k, 2U);
  EXPECT_EQ(product.output.format, Format::bf16());
  EXPECT_TRUE(product.reference && !product.actual);
  EXPECT_EQ(read.stages[1].op, "silu");
  EXPECT_EQ(read.stages[1].compute, Format::fp16());
}

std::string toml_error(const std::string& text) {
  return test::error_of([&] { detail::parse_toml(text, "c.toml"); });
}

TEST(Toml, DeepInputIsRefusedBeforeItIsParsed) {
  std::string dotted = "a";
  for (int i = 0; i < 100'000; ++i) dotted += i % 2 == 0 ? ".a" : ".'=,'";
  EXPECT_EQ(toml_error("\n" + dotted + " = 1"), "c.toml:2: a key has more than 16 parts");
  EXPECT_THAT(toml_error("s = '''a''''\n[" + dotted + "]"), HasSubstr("more than 16 parts"));
  EXPECT_THAT(toml_error("a = " + std::string(100'000, '[')), HasSubstr("nest more than 8 deep"));
}

TEST(Toml, TextsAndCommentsAreNotMistakenForSyntax) {
  const std::string odd = std::string(40, '.') + std::string(40, '[') + "\xC3\xA9";
  const detail::CaseNode root = detail::parse_toml(
      "# it's " + odd + "\na = '" + odd + "\\'\nb = \"\\\"#\\\\\\u00e9\"\n", "c.toml");
  EXPECT_EQ(root.require("a", "").text(), odd + '\\');
  EXPECT_EQ(root.require("b", "").text(), "\"#\\\xC3\xA9");
  EXPECT_EQ(root.require("b", "").where, "c.toml:3");
}

}  // namespace
}  // namespace fewbits
