#include "fewbits/hadamard.hpp"

#include <cmath>
#include <random>
#include <vector>

#include "support/runtime.hpp"

namespace fewbits {
namespace {

template <class T>
void expect_one_rotation_everywhere() {
  const Shape shape{19, 35, 21};
  std::mt19937 random(1);
  std::vector<T> values(element_count(shape));
  // Magnitudes so far apart that the order of the additions shows.
  for (T& value : values) {
    value = std::ldexp(std::normal_distribution<T>()(random), static_cast<int>(random() % 60));
  }
  for (const int axis : {0, 1, 2}) {
    for (const bool inverse : {false, true}) {
      std::vector<T> first;
      test::for_each_isa([&] {
        const Tensor rotated = hadamard(TensorView(values, shape), {axis, inverse});
        const std::vector<T> found(rotated.values<T>().begin(), rotated.values<T>().end());
        if (first.empty()) first = found;
        EXPECT_EQ(found, first) << "axis " << axis;
      });
    }
  }
}

TEST(Hadamard, KernelsGiveTheBitsOfTheDefinition) {
  expect_one_rotation_everywhere<float>();
  expect_one_rotation_everywhere<double>();
}

}  // namespace
}  // namespace fewbits
