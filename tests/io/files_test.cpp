#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <vector>

#include "convert/convert.hpp"
#include "core/memory_limit.hpp"
#include "core/output_file.hpp"
#include "core/output_folder.hpp"
#include "core/temporary.hpp"
#include "fewbits/io.hpp"
#include "io/open.hpp"
#include "io/stated_type.hpp"
#include "measure/statistics.hpp"
#include "support/runtime.hpp"

namespace fewbits {
namespace {

namespace fs = std::filesystem;
using detail::OutputFile;
using detail::TargetType;
using test::error_of;
using testing::ElementsAre;
using testing::HasSubstr;

class Files : public testing::Test {
 protected:
  Files() { fs::create_directories(folder_); }
  ~Files() override { fs::remove_all(folder_); }

  [[nodiscard]] fs::path path(const std::string& name) const { return folder_ / name; }
  [[nodiscard]] std::ptrdiff_t file_count() const {
    return std::distance(fs::directory_iterator(folder_), {});
  }

 private:
  fs::path folder_ = fs::temp_directory_path() / ("fewbits-io-" + std::to_string(::getpid()));
};

std::string content_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string bytes_of(const TensorView& view) {
  const Tensor dense = Tensor::copy_of(view);
  return {reinterpret_cast<const char*>(dense.data), dense.size() * dense.type.bytes};
}

/// Magnitudes vary widely, so that a scale taken from the wrong part shows.
Tensor random_tensor(const Shape& shape) {
  std::mt19937 random(1);
  Tensor tensor(ElementType::of<float>(), shape);
  for (float& value : tensor.values<float>()) {
    const auto significand = static_cast<float>(random() % 2001) - 1000.0F;
    value = std::ldexp(significand, static_cast<int>(random() % 12) - 16);
  }
  return tensor;
}

void convert_in_slabs(const detail::TensorFile& source, const fs::path& path,
                      std::optional<TargetType> to, std::size_t slab) {
  detail::convert(source, path, {.to = std::move(to), .slab_elements = slab});
}

TEST_F(Files, SlabsGiveTheBitsOfOneWholeCast) {
  const fs::path file = path("w.safetensors");
  for (const Shape& shape : {Shape{}, Shape{301}, Shape{37, 7}, Shape{3, 171}, Shape{2, 5, 41}}) {
    const Tensor values = random_tensor(shape);
    for (const char* type : {"bf16,rounding=stochastic,seed=7",
                             "e4m3fn@0.3",
                             "e4m3fn@auto",
                             "e2m1@auto-row",
                             "e3m2",
                             "e5m2@auto-row,rounding=stochastic,seed=1",
                             "e6m9",
                             "mxfp4",
                             "mxfp6-e2m3",
                             "mxint8",
                             "nvfp4",
                             "nvfp4,rounding=stochastic,seed=3",
                             "int8",
                             "int8@auto-row",
                             "uint4@auto",
                             "uint8@auto-row",
                             "uint4,group=20",
                             "nf4,group=64",
                             "e4m3fn,block=4x50",
                             "nvfp4,block=16x16,rounding=stochastic,seed=5"}) {
      const Quantized whole = block_quantize(values, type);
      for (const std::size_t slab : {32, 96, 1024}) {
        SCOPED_TRACE(testing::PrintToString(shape) + type + " in " + std::to_string(slab));
        convert_in_slabs({{detail::source_of("w", values)}}, file, TargetType::parse(type), slab);
        const Quantized read = load_quantized({file});
        ASSERT_EQ(bytes_of(read.codes()), bytes_of(whole.codes()));
        ASSERT_EQ(bytes_of(read.scales()), bytes_of(whole.scales()));
        ASSERT_EQ(read.tensor_scale(), whole.tensor_scale());
        ASSERT_EQ(bytes_of(load({file})), bytes_of(whole.dequantize()));
      }
    }
  }
}

TEST_F(Files, SlabsThatCutAcrossBlocksGiveTheRealValues) {
  const Tensor codes = block_quantize(random_tensor({2, 23, 50}), "e2m1@auto").codes();
  for (const Shape& block : {Shape{1, 5, 7}, Shape{2, 23, 45}, Shape{1, 3, 64}}) {
    Tensor scales(ElementType::of<float>(),
                  {2 / block[0], (23 + block[1] - 1) / block[1], (50 + block[2] - 1) / block[2]});
    float next = 0.25F;
    for (float& scale : scales.values<float>()) scale = next += 0.5F;
    const Quantized tensor(codes, "e2m1", scales, {.block = block, .tensor_scale = 3});
    save(path("q.safetensors"), tensor);
    const auto source =
        detail::open_tensors({path("q.safetensors")}, {}, detail::Access::read_only);
    for (const std::size_t slab : {32, 224, 1184}) {
      convert_in_slabs(source, path("real.npy"), {}, slab);
      EXPECT_EQ(bytes_of(load({path("real.npy")})), bytes_of(tensor.dequantize()));
      convert_in_slabs(source, path("copy.safetensors"), {}, slab);
      EXPECT_EQ(content_of(path("copy.safetensors")), content_of(path("q.safetensors")));
    }
  }
}

TEST_F(Files, ANanIsNamedByItsIndexInTheWholeTensor) {
  const Tensor values = random_tensor({9, 20});
  values.values<float>()[7 * 20 + 3] = NAN;
  EXPECT_THAT(error_of([&] {
                convert_in_slabs({{detail::source_of("w", values)}}, path("w.safetensors"),
                                 TargetType::parse("e2m1"), 32);
              }),
              HasSubstr("'w': the element at [7, 3] is NaN"));
  EXPECT_EQ(file_count(), 0);
}

TEST_F(Files, WritingToAMappedTensorLeavesTheFileAlone) {
  const std::vector<float> values{1, 2, 3};
  save(path("x.npy"), values);
  std::get<Tensor>(load_stored({path("x.npy")})).values<float>()[0] = 9;
  const Tensor again = load({path("x.npy")});
  EXPECT_EQ(bytes_of(again), bytes_of(values));
}

TEST_F(Files, KeysLeaveOutOurScales) {
  const std::vector<float> values{1, 2, 3};
  save(path("m.safetensors"), {{"b", values}, {"a", values}}, {.type = "nvfp4"});
  EXPECT_THAT(tensor_keys(path("m.safetensors")), ElementsAre("a", "b"));
  EXPECT_TRUE(std::holds_alternative<Quantized>(load_stored({path("m.safetensors"), "a"})));
}

TEST_F(Files, OnlyARawFileTakesTheCallersShape) {
  const std::vector<float> values(6, 1.0F);
  save(path("x.bin"), values);
  save(path("x.npy"), values);
  const LoadOptions options{.dtype = "fp32", .raw_shape = Shape{2, 3}};
  EXPECT_EQ(load({path("x.bin")}, options).shape, (Shape{2, 3}));
  EXPECT_EQ(load({path("x.npy")}, options).shape, Shape{6});
}

TEST_F(Files, ALocationMayHaveColonsOnBothSides) {
  fs::create_directories(path("run 12:30"));
  detail::write_file(path("run 12:30/modèle.npz"), "");
  for (const std::string file : {"run 12:30/modèle.npz", "run 12:30\\modèle.npz"}) {
    EXPECT_EQ(TensorLocation::parse(file, path("")).key, std::nullopt);
    const auto location = TensorLocation::parse(file + ":dense\\kernel:0", path(""));
    EXPECT_EQ(location.path, path("run 12:30/modèle.npz"));
    EXPECT_EQ(location.key, "dense\\kernel:0");
  }
  EXPECT_EQ(TensorLocation::parse("gone.safetensors:a:b").path, "gone.safetensors");
  EXPECT_EQ(TensorLocation::parse("12:30.npy").path, "12:30.npy");
}

TEST(Shapes, AreReadAsPeopleTypeThem) {
  for (const char* text : {"64,128", "64x128", "(64, 128)", "[64 128]", " 64 X 128\r\n"}) {
    EXPECT_EQ(detail::parse_shape(text), (Shape{64, 128})) << text;
  }
  EXPECT_THAT(error_of([] { detail::parse_shape("64,-1"); }), HasSubstr("'-1'"));
}

constexpr std::array kTemporaries{OutputFile::Temporary::unnamed_if_possible,
                                  OutputFile::Temporary::named};

TEST_F(Files, AnOutputAppearsOnlyOnCommit) {
  for (const auto kind : kTemporaries) {
    detail::write_file(path("out"), "old");
    fs::permissions(path("out"), fs::perms::owner_read | fs::perms::owner_write);
    OutputFile(path("out"), kind).write("lost", 4);
    EXPECT_EQ(content_of(path("out")), "old");

    OutputFile file(path("out"), kind);
    file.write_at(1, "ew", 2);
    file.write_at(0, "n", 1);
    EXPECT_EQ(content_of(path("out")), "old");
    file.commit();
    EXPECT_EQ(content_of(path("out")), "new");
    EXPECT_EQ(fs::status(path("out")).permissions(),
              fs::perms::owner_read | fs::perms::owner_write);
    EXPECT_EQ(file_count(), 1);
  }
}

TEST_F(Files, AnInterruptedOutputLeavesNothing) {
  detail::write_file(path("out"), "old");
  for (const auto kind : kTemporaries) {
    const auto interrupted = [&] {
      detail::remove_temporaries_on_signals();
      OutputFile file(path("out"), kind);
      file.write("lost", 4);
      std::raise(SIGTERM);
    };
    EXPECT_EXIT(interrupted(), testing::KilledBySignal(SIGTERM), "");
    EXPECT_EQ(content_of(path("out")), "old");
    EXPECT_EQ(file_count(), 1);
  }
}

TEST_F(Files, AnInterruptedFolderLeavesNothing) {
  const auto interrupted = [&] {
    detail::remove_temporaries_on_signals();
    detail::OutputFolder folder(path("new/run"));
    detail::write_file(folder.add("whole"), "lost");
    OutputFile(folder.add("dropped")).write("lost", 4);
    const OutputFile file(folder.add("begun"), OutputFile::Temporary::named);
    std::raise(SIGINT);
  };
  EXPECT_EXIT(interrupted(), testing::KilledBySignal(SIGINT), "");
  EXPECT_EQ(file_count(), 0);
}

TEST_F(Files, TheLowestLimitOfAControlGroupAndItsParentsCounts) {
  const auto put = [&](const std::string& name, const char* text) {
    fs::create_directories(path(name).parent_path());
    detail::write_file(path(name), text);
  };
  EXPECT_EQ(detail::control_group_limit(path("")), INFINITY);
  put("proc/self/cgroup", "0::/jobs/7\n");
  put("sys/fs/cgroup/jobs/7/memory.max", "max\n");
  put("sys/fs/cgroup/jobs/memory.max", "5000\n");
  EXPECT_EQ(detail::control_group_limit(path("")), 5000);
  // A container under version 1 sees its own group at the top.
  put("proc/self/cgroup", "5:cpu:/jobs\n4:memory:/docker/1\n0::/\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n");
  EXPECT_EQ(detail::control_group_limit(path("")), 7000);
}

TEST_F(Files, ALinkedOutputKeepsItsLink) {
  detail::write_file(path("real"), "old");
  fs::create_symlink(path("real"), path("link"));
  detail::write_file(path("link"), "new");
  EXPECT_TRUE(fs::is_symlink(path("link")));
  EXPECT_EQ(content_of(path("real")), "new");
}

TEST(Statistics, HaveTheSameBitsEverywhere) {
  const Tensor values = random_tensor({70001});
  const Tensor spoiled = Tensor::copy_of(values);
  std::ranges::copy(std::array{NAN, INFINITY, -INFINITY, -0.0F}, &spoiled.values<float>()[6]);
  std::vector<std::vector<double>> results;
  test::for_each_isa([&] {
    test::for_each_thread_count([&] {
      const auto all = detail::ValueStatistics::of(spoiled);
      EXPECT_EQ(all.nan_count, 1);
      EXPECT_EQ(all.inf_count, 2);
      const auto damage = detail::CastDamage::of(values, block_quantize(values, "mxfp4"));
      results.push_back({all.min, all.max, all.sum, all.sum_of_squares, damage.squared_error,
                         static_cast<double>(all.zero_count),
                         static_cast<double>(damage.underflow_count),
                         static_cast<double>(damage.clip_count)});
    });
  });
  EXPECT_THAT(results, testing::Each(results.front()));
}

}  // namespace
}  // namespace fewbits
