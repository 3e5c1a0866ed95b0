#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfloat>
#include <numeric>
#include <random>

#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "core/text.hpp"
#include "core/watch.hpp"
#include "support/runtime.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

using test::error_of;
using testing::ElementsAre;
using testing::HasSubstr;

bool covers_each_index_once() {
  std::vector<std::atomic<int>> visits(1003);
  parallel_for(visits.size(), 10, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) visits[i] += begin % 10 == 0 ? 1 : 2;
  });
  return std::ranges::all_of(visits, [](const auto& count) { return count == 1; });
}

TEST(ParallelFor, CoversEachIndexOnceInWholeGrains) {
  test::for_each_thread_count([] { EXPECT_TRUE(covers_each_index_once()); });
}

TEST(ParallelFor, ThrowsTheErrorOfTheFirstFailingRange) {
  const auto fail_from_400 = [](std::size_t begin, std::size_t end) {
    if (end > 400) fail("at {}", std::max<std::size_t>(begin, 400));
  };
  for (int run = 0; run < 20; ++run) {
    EXPECT_EQ(error_of([&] { parallel_for(1000, 1, fail_from_400); }), "at 400");
  }
}

TEST(ParallelFor, StopsWhenItsWatchWantsTo) {
  test::for_each_thread_count([] {
    Watch watch([] { return true; });
    const Watch::Scope scope(&watch);
    EXPECT_THROW(parallel_for(4, 1,
                              [](std::size_t, std::size_t) {
                                for (;;) check_interrupt();
                              }),
                 Interrupted);
  });
}

TEST(ParallelFor, CoversEachIndexOnceUnderAWatch) {
  Watch watch([] { return false; });
  const Watch::Scope scope(&watch);
  test::for_each_thread_count([] { EXPECT_TRUE(covers_each_index_once()); });
}

TEST(ParallelFor, KeepsSubnormalsWhateverTheCallersFlags) {
  std::atomic<int> flushed = 0;
  test::with_hostile_float_flags([&] {
    parallel_for(1000, 1, [&](std::size_t, std::size_t) {
      const volatile float smallest = FLT_MIN;
      if (smallest / 2 == 0) ++flushed;
    });
  });
  EXPECT_EQ(flushed, 0);
}

TEST(ParallelFor, WorksInAForkedChild) {
  ASSERT_TRUE(covers_each_index_once());
  for (int run = 0; run < 10; ++run) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(covers_each_index_once() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

TEST(Layout, GatherAndScatterFollowAnyStrides) {
  std::vector<std::int16_t> memory(400);
  std::iota(memory.begin(), memory.end(), std::int16_t{0});
  std::mt19937 random(1);
  for (int run = 0; run < 500; ++run) {
    const Shape shape{1 + random() % 3, 1 + random() % 3, 1 + random() % 4};
    std::array<std::ptrdiff_t, 3> steps{};
    TensorView view(&memory[200], ElementType::of<std::int16_t>(), shape);
    for (std::ptrdiff_t& step : steps) {
      step = static_cast<std::ptrdiff_t>(random() % 13) - 4;
      view.strides.push_back(2 * step);
    }
    std::vector<std::int16_t> expected(view.size());
    for (std::size_t i = 0; i < view.size(); ++i) {
      expected[i] =
          static_cast<std::int16_t>(200 + i / shape[2] / shape[1] * steps[0] +
                                    i / shape[2] % shape[1] * steps[1] + i % shape[2] * steps[2]);
    }
    const std::size_t first = random() % view.size();
    std::vector<std::int16_t> got = expected;
    std::fill(got.begin() + static_cast<std::ptrdiff_t>(first), got.end(), -1);
    gather(view, first, view.size() - first, &got[first]);
    EXPECT_EQ(got, expected);
  }

  std::array<std::uint16_t, 6> matrix{};
  MutableView swapped = MutableView(matrix, {2, 3}).transposed();
  swapped.byte_swapped = true;
  const std::array<std::uint16_t, 4> values{1, 2, 3, 4};
  scatter(values.data(), 1, 4, swapped);
  EXPECT_THAT(matrix, ElementsAre(0, 0x200, 0x400, 0x100, 0x300, 0));
}

TEST(Layout, ShapeArithmeticDoesNotOverflow) {
  constexpr std::size_t kHuge = std::size_t{1} << 32;
  EXPECT_THAT(error_of([] { element_count({kHuge, kHuge}); }), HasSubstr("too many elements"));
  EXPECT_THAT(error_of([] { element_count({0, kHuge, kHuge}); }), HasSubstr("too many elements"));
  EXPECT_THAT(error_of([] { byte_count(ElementType::of<double>(), {kHuge, kHuge / 4}); }),
              HasSubstr("too many bytes"));
}

TEST(Layout, BroadcastsAsNumpyDoes) {
  EXPECT_THAT(broadcast_shapes({3, 1, 0}, {4, 1}), ElementsAre(3, 4, 0));
  const std::array<float, 2> column{1, 2};
  const Tensor wide = Tensor::copy_of(broadcast_to({column, {2, 1}}, {2, 2}, "scale"));
  EXPECT_THAT(std::vector(wide.values<float>().begin(), wide.values<float>().end()),
              ElementsAre(1, 1, 2, 2));
  EXPECT_EQ(error_of([&] { broadcast_to(column, {2, 3}, "scale"); }),
            "scale has shape [2], which does not broadcast to [2, 3]");
}

TEST(Text, ControlCharactersCannotReachATerminal) {
  EXPECT_EQ(printable("a\x1b[2Jb\n"), "a\\x1b[2Jb\\n");
  EXPECT_EQ(printable("données\\\"x\".npy"), "données\\\"x\".npy");
  EXPECT_THAT(printable("cut\xff"), testing::Not(HasSubstr("\xff")));
  EXPECT_THAT(printable("a\xe2"), testing::Not(HasSubstr("\xe2")));
}

}  // namespace
}  // namespace fewbits::detail
