#include "convert/compare_models.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "core/sorting.hpp"
#include "io/slabs.hpp"
#include "measure/error_figures.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

Difference run_difference(const double* actual, const double* reference, std::size_t count,
                          Tolerance tolerance) {
  Difference sum;
  for (std::size_t i = 0; i < count; ++i) {
    const double error = std::abs(actual[i] - reference[i]);
    if (outside_tolerance(actual[i], reference[i], tolerance)) ++sum.outside_tolerance;
    if (std::isfinite(error)) {
      sum.squared_error += error * error;
      sum.squared_reference += reference[i] * reference[i];
      sum.max_abs = std::max(sum.max_abs, error);
    } else if (actual[i] != reference[i] && !(std::isnan(actual[i]) && std::isnan(reference[i]))) {
      ++sum.not_finite;
    }
  }
  return sum;
}

Difference tensor_difference(const FileTensor& actual, const FileTensor& reference,
                             const Tolerance& tolerance, ProgressCounter& progress) {
  Difference sum;
  const SlabReader ours(actual);
  const SlabReader theirs(reference);
  ours.for_each([&](const Slab& slab) {
    const std::array values{ours.values(slab), theirs.values(slab)};
    std::vector<Difference> runs(ceil_div(slab.size(), kRunLength));
    parallel_for(runs.size(), kTaskElements / kRunLength, [&](std::size_t begin, std::size_t end) {
      std::array<std::array<double, kRunLength>, 2> buffers;
      for (std::size_t run = begin; run < end; ++run) {
        const std::size_t first = run * kRunLength;
        const std::size_t count = std::min(kRunLength, slab.size() - first);
        runs[run] =
            run_difference(read_run(values[0], first, count, buffers[0].data()),
                           read_run(values[1], first, count, buffers[1].data()), count, tolerance);
      }
    });
    for (const Difference& run : runs) sum.add(run);
    theirs.release(slab);
    progress.add(slab.size(), actual.name);
  });
  return sum;
}

/// Why two tensors of one name cannot be compared, or nothing.
std::string mismatch_of(const FileTensor& actual, const FileTensor& reference) {
  if (actual.array.shape != reference.array.shape) {
    return fmt::format("shape {}, but {} in the reference", shape_text(actual.array.shape),
                       shape_text(reference.array.shape));
  }
  constexpr auto kComplex = StoredType::Form::complex64;
  const bool is_complex =
      actual.array.type.form == kComplex || reference.array.type.form == kComplex;
  return is_complex ? "complex numbers" : "";
}

}  // namespace

void Difference::add(const Difference& other) {
  squared_error += other.squared_error;
  squared_reference += other.squared_reference;
  max_abs = std::max(max_abs, other.max_abs);
  outside_tolerance += other.outside_tolerance;
  not_finite += other.not_finite;
}

double Difference::snr_db() const {
  if (not_finite > 0 || std::isinf(squared_error)) return -INFINITY;
  return squared_error == 0 ? INFINITY : 10 * std::log10(squared_reference / squared_error);
}

ModelComparison compare_models(const TensorFile& actual, const TensorFile& reference,
                               const Tolerance& tolerance, const Progress& progress) {
  const DefaultFloatFlags flags;
  check_tolerance(tolerance);
  std::map<std::string, const FileTensor*> others;
  for (const FileTensor& tensor : reference.tensors) others[tensor.name] = &tensor;
  ModelComparison result{tolerance};
  ProgressCounter counter(actual, progress);
  for (const FileTensor& tensor : actual.tensors) {
    const auto other = others.extract(tensor.name);
    const std::string cause = other ? mismatch_of(tensor, *other.mapped()) : "not in the reference";
    if (!cause.empty()) {
      result.unmatched.push_back({tensor.name, cause});
      continue;
    }
    const Difference difference = in_context(label_of(tensor), [&] {
      return tensor_difference(tensor, *other.mapped(), tolerance, counter);
    });
    result.tensors.push_back({tensor.name, tensor.array.shape, type_text(tensor),
                              type_text(*other.mapped()), difference});
    result.overall.add(difference);
  }
  for (const auto& other : others)
    result.unmatched.push_back({other.first, "only in the reference"});
  if (result.tensors.empty()) {
    fail(
        "{} and {} have no tensor of the same name and shape; give the key of one in each, as "
        "FILE:KEY",
        quote(actual.path.string()), quote(reference.path.string()));
  }
  sort_by(result.tensors, [](const ComparedTensor& tensor) { return tensor.difference.snr_db(); });
  return result;
}

}  // namespace fewbits::detail
