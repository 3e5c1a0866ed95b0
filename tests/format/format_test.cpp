#include "fewbits/format.hpp"

#include <cfloat>
#include <cmath>

#include "fewbits/number_type.hpp"
#include "support/runtime.hpp"

namespace fewbits {
namespace {

using test::error_of;
using testing::HasSubstr;

TEST(Format, PresetsHaveTheirPublishedRanges) {
  struct Row {
    const char* name;
    int bits;
    double max;
    double smallest_normal;
    double smallest;
  };
  for (const Row& row : {
           Row{"fp32", 32, FLT_MAX, FLT_MIN, FLT_TRUE_MIN},
           Row{"tf32", 19, 0x1.ffcp127, 0x1p-126, 0x1p-136},
           Row{"bf16", 16, 0x1.fep127, 0x1p-126, 0x1p-133},
           Row{"fp16", 16, 65504, 0x1p-14, 0x1p-24},
           Row{"e4m3fn", 8, 448, 0x1p-6, 0x1p-9},
           Row{"e5m2", 8, 57344, 0x1p-14, 0x1p-16},
           Row{"f143", 8, 240, 0x1p-7, 0x1p-10},
           Row{"f152", 8, 57344, 0x1p-15, 0x1p-17},
           Row{"e4m3b11fnuz", 8, 30, 0x1p-10, 0x1p-13},
           Row{"binary8p4se", 8, 224, 0x1p-7, 0x1p-10},
           Row{"binary8p3se", 8, 49152, 0x1p-15, 0x1p-17},
           Row{"e3m2", 6, 28, 0.25, 0.0625},
           Row{"e2m3", 6, 7.5, 1, 0.125},
           Row{"e2m1", 4, 6, 1, 0.5},
           Row{"e8m0", 8, 0x1p127, 0x1p-127, 0x1p-127},
           Row{"float8_e4m3", 8, 240, 0x1p-6, 0x1p-9},
           Row{"e5m10,subnormals=off", 16, 65504, 0x1p-14, 0x1p-14},
           Row{"e0m7", 8, 127.0 / 64, 2, 1.0 / 64},
       }) {
    SCOPED_TRACE(row.name);
    const Format format = Format::parse(row.name);
    EXPECT_EQ(format.bits(), row.bits);
    EXPECT_EQ(format.max(), row.max);
    EXPECT_EQ(format.smallest_normal(), row.smallest_normal);
    EXPECT_EQ(format.smallest_subnormal(), row.smallest);
  }
}

TEST(Format, NamedConstantsAreThePresetsOfThatName) {
  const std::vector<std::pair<const char*, Format>> constants{
      {"fp32", Format::fp32()},         {"tf32", Format::tf32()},         {"bf16", Format::bf16()},
      {"fp16", Format::fp16()},         {"e4m3fn", Format::e4m3fn()},     {"e5m2", Format::e5m2()},
      {"e4m3fnuz", Format::e4m3fnuz()}, {"e5m2fnuz", Format::e5m2fnuz()}, {"e3m2", Format::e3m2()},
      {"e2m3", Format::e2m3()},         {"e2m1", Format::e2m1()},         {"e8m0", Format::e8m0()}};
  for (const auto& [name, format] : constants) EXPECT_EQ(format.to_string(), name);
}

TEST(Format, OtherLibrariesNamesKeepTheirMeaning) {
  EXPECT_EQ(Format::parse("F8_E4M3"), Format::e4m3fn());
  EXPECT_EQ(Format::parse("e4m3"), Format::e4m3fn());
  EXPECT_EQ(Format::parse("float8_e4m3"), Format(4, 3));
  EXPECT_EQ(Format::parse("torch.bfloat16"), Format::bf16());
  EXPECT_EQ(Format::parse("binary8p4sf"), Format::e4m3fnuz());
  EXPECT_EQ(Format::parse(" E6M9 , Bias = 31, SPECIALS=none, subnormals=off\r\n"),
            Format(6, 9, {.bias = 31, .subnormals = false, .specials = Specials::none}));
}

void check_if_it_exists(int exp, int man, const FormatOptions& options, int& existing) {
  Format format;
  try {
    format = Format(exp, man, options);
  } catch (const Error&) {
    return;
  }
  ++existing;
  EXPECT_EQ(Format::parse(format.to_string()), format) << format.to_string();
  EXPECT_LE(format.max(), FLT_MAX) << format.to_string();
  EXPECT_GE(format.smallest_normal() * format.eps(), FLT_TRUE_MIN) << format.to_string();
}

TEST(Format, EveryFormatFitsFloat32AndIsReadBackFromItsText) {
  int existing = 0;
  for (int exp = 0; exp <= 8; ++exp) {
    for (const int man : {0, 1, 2, 3, 7, 10, 23}) {
      for (const int bias : {-120, 0, 1, 3, 7, 8, 11, 15, 16, 127, 128, 150}) {
        for (int kind = 0; kind < 10; ++kind) {
          check_if_it_exists(exp, man, {bias, kind < 5, static_cast<Specials>(kind % 5)}, existing);
        }
      }
    }
  }
  EXPECT_GT(existing, 3000);
}

TEST(Format, ErrorsSayWhatToChange) {
  const std::vector<std::pair<std::string, const char*>> cases{
      {"e4m3fnz", "did you mean e4m3fn"},
      {"e9m3", "0 to 8 exponent bits"},
      {"e4m24", "0 to 23 fraction bits"},
      {"e5m0", "use fn, fnuz, p3109 or none"},
      {"bf16,bias=100", "use a bias from 127 to 143"},
      {"fp32,specials=none", "spans more than float32"},
      {"e0m3,specials=fn", "use specials=none"},
      {"e0m0", "no value but zero"},
      {"e1m3,subnormals=off", "turn subnormals on"},
      {"e8m0,bias=3", "takes no overrides"},
      {"fp64", "files only"},
      {"fp8", "names several formats"},
      {"float", "unknown format"},
      {"f2", "unknown format"},
      {"", "unknown format"},
      {"binary8p4ue", "unsigned"},
      {"fp16,bias", "key=value"},
      {"fp16,bias=1,bias=2", "twice"},
      {"fp16,bais=1", "use bias, specials or subnormals"},
      {"fp16@2", "only a format"},
      {std::string(5000, 'e'), "at most 1000 characters"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT(error_of([&] { Format::parse(bad.first); }), HasSubstr(bad.second));
  }
}

TEST(NumberType, ReadsScalesAndSettings) {
  EXPECT_EQ(NumberType("f143@2^-2").scale, 0.25);
  EXPECT_EQ(NumberType("f143 @ 2**(-2)").scale, 0.25);
  EXPECT_EQ(NumberType("e4m3fn@1/448").scale, 1.0 / 448);
  EXPECT_EQ(NumberType("e4m3fn@1.23E-2").scale, 0.0123);
  EXPECT_TRUE(NumberType("e4m3fn@Auto_Row").has_row_scales());
  EXPECT_EQ(NumberType("MXFP8_E5M2").format, Format::e5m2());
  EXPECT_EQ(std::get<Stochastic>(NumberType("bf16,seed=7,rounding=stochastic").rounding).seed, 7U);
  EXPECT_EQ(NumberType("e5m2").overflow_policy(), Overflow::saturate);
  EXPECT_EQ(NumberType("fp16").overflow_policy(), Overflow::ieee);
}

TEST(NumberType, CanonicalTextsAreWrittenAsTheyWereRead) {
  for (const char* text : {"fp16", "e4m3fnuz@2^-2", "e4m3fn@0.0123,overflow=ieee",
                           "bf16,rounding=stochastic,seed=7", "e6m9@auto,bias=30,rounding=odd",
                           "e5m2@auto-row", "mxfp4,rounding=up", "mxint8", "nvfp4"}) {
    EXPECT_EQ(NumberType(text).to_string(), text);
  }
}

TEST(NumberType, ErrorsSayWhatToChange) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"fp16@0", "positive and finite"},
      {"fp16@-2^3", "positive and finite"},
      {"fp16@inf", "positive and finite"},
      {"fp16@nan", "positive and finite"},
      {"fp16@", "must be a number"},
      {"fp16@--2", "must be a number"},
      {"fp16@0,5", "key=value"},
      {"mxfp4@2", "chooses its own scales"},
      {"mxfp5", "did you mean mxfp4"},
      {"fp16,seed=1", "needs rounding=stochastic"},
      {"fp16,rounding=rne", "nearest-even"},
      {"e2m1,overflow=nan", "has none"},
      {"mxfp4,overflow=ieee", "saturate"},
      {"mxfp4,bias=2", "use rounding, seed, group, block, scale_rule or hadamard"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT(error_of([&] { NumberType::parse(bad.first); }), HasSubstr(bad.second));
  }
}

}  // namespace
}  // namespace fewbits
