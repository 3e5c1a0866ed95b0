#include "convert/refusals.hpp"

#include <algorithm>

#include "convert/ruin.hpp"
#include "convert/survey.hpp"
#include "core/fail.hpp"
#include "io/layouts/native.hpp"
#include "io/model_folder.hpp"

namespace fewbits::detail {

void refuse_ruin(const TensorFile& file, const NumberType& type, const Progress& progress) {
  const bool hides_infinity =
      !type.has_coded_scales() && type.overflow_policy() == Overflow::saturate;
  for (const SurveyedTensor& tensor : survey(file, {type}, progress).tensors) {
    auto loss = outside_range(type, tensor.values.largest_magnitude());
    if (!loss && !tensor.damage.empty()) loss = ruin_of(tensor.values, tensor.damage.front());
    if (!loss && hides_infinity && tensor.values.inf_count > 0)
      loss = "its infinities become finite";
    if (!loss) continue;
    fail("{} would destroy the only copy of {}: {}; choose another type or scale, or another file",
         type.to_string(), tensor.name.empty() ? "the tensor" : quote(tensor.name), *loss);
  }
}

void refuse_misread_weights(const TensorFile& plan, const std::filesystem::path& path) {
  const auto configuration = configuration_beside(path);
  const auto misread = std::ranges::find_if(plan.tensors, needs_native_layout);
  if (!configuration || misread == plan.tensors.end()) return;
  fail(
      "programs that load the model of {} would take {} without its scales or format, which only "
      "fewbits reads; write to another name or folder than {}",
      quote(configuration->string()), quote(misread->name), quote(path.string()));
}

}  // namespace fewbits::detail
