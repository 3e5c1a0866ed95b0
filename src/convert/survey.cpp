#include "convert/survey.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "cast/caster.hpp"
#include "cast/runs.hpp"
#include "core/sorting.hpp"
#include "io/slab_cast.hpp"
#include "io/writer.hpp"

namespace fewbits::detail {
namespace {

SurveyedTensor survey_tensor(const FileTensor& tensor, const std::vector<NumberType>& candidates,
                             ProgressCounter& progress) {
  SurveyedTensor result{tensor.name, type_text(tensor), tensor.array.shape, stored_bytes(tensor)};
  const std::uint64_t first_draw = progress.done();
  const SlabReader reader(tensor);
  Reaches reaches;
  if (tensor.array.type.form != StoredType::Form::complex64 && tensor.fault.empty()) {
    reader.for_each([&](const Slab& slab) {
      const ValueStatistics part = ValueStatistics::of(reader.values(slab));
      result.values.add(part);
      reaches.add(result.shape, slab, {std::max(0.0, -part.min), std::max(0.0, part.max)});
      progress.add(0, tensor.name);
    });
  }
  if (!tensor.array.type.is_real() || result.values.finite_count() == 0 || candidates.empty()) {
    progress.add(element_count(result.shape), tensor.name);
    return result;
  }

  result.damage.resize(candidates.size());
  const auto try_casts = [&](const Slab& slab) {
    Tensor values = reader.values(slab);
    if (result.values.finite_count() < result.values.count) {
      values = exact_in_float32(values.type) ? widened<float>(values) : widened<double>(values);
      zero_non_finite(values);
    }
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      const Quantized cast =
          cast_slab(values, slab, result.shape, candidates[i], reaches, first_draw);
      result.damage[i].add(CastDamage::of(values, cast));
    }
    progress.add(slab.size(), tensor.name);
  };
  reader.for_each(try_casts, common_block(candidates, result.shape));
  return result;
}

auto soundness(const SurveyedTensor& tensor) {
  double lowest = INFINITY;
  for (const CastDamage& damage : tensor.damage) {
    lowest = std::min(lowest, damage.snr_db(tensor.values));
  }
  return std::tuple(tensor.values.finite_count() == tensor.values.count, lowest);
}

}  // namespace

Survey survey(const TensorFile& file, std::vector<NumberType> candidates,
              const Progress& progress) {
  const DefaultFloatFlags flags;
  Survey result{std::move(candidates)};
  for (NumberType& type : result.candidates) type.rounding = with_seed(type.rounding);
  ProgressCounter counter(file, progress);
  for (const FileTensor& tensor : file.tensors) {
    result.tensors.push_back(in_context(
        label_of(tensor), [&] { return survey_tensor(tensor, result.candidates, counter); }));
  }
  sort_by(result.tensors, soundness);
  return result;
}

}  // namespace fewbits::detail
