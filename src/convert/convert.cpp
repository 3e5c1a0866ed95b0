#include "convert/convert.hpp"

#include <algorithm>
#include <cmath>

#include "cast/caster.hpp"
#include "cast/runs.hpp"
#include "convert/refusals.hpp"
#include "convert/ruin.hpp"
#include "core/fail.hpp"
#include "fewbits/cast.hpp"
#include "format/names.hpp"
#include "io/layouts/foreign.hpp"
#include "io/layouts/layouts.hpp"
#include "io/layouts/native.hpp"
#include "io/model_folder.hpp"
#include "io/npy.hpp"
#include "io/slab_cast.hpp"
#include "io/writer.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

/// What happens to one tensor.
struct Job {
  const FileTensor& source;
  const TargetType* to;  ///< Null if it is copied.
  std::uint64_t first_draw;
  /// The file cannot hold the codes and scales, so it gets their real values as float32.
  bool as_real_values = false;
};

FileTensor cast_plan(const FileTensor& source, const TargetType& to) {
  const Shape& shape = source.array.shape;
  if (!to.number_type) return {source.name, {{ElementType::of<double>()}, shape}};
  return {source.name,
          {stored_type_of(to.number_type->format), shape},
          planned_levels(*to.number_type, shape)};
}

/// Codes that are loose in the source are packed in the output.
FileTensor copy_plan(FileTensor tensor) {
  const auto pack = [](StoredType& type) {
    if (type.element.kind == ElementType::Kind::coded) type = stored_type_of(type.element.format);
  };
  tensor.parts.clear();
  pack(tensor.array.type);
  for (StoredLevel& level : tensor.levels) pack(level.numbers.type);
  return tensor;
}

/// The tensor as the output will hold it.
FileTensor plan_for(Job& job, OutputKind kind) {
  FileTensor planned = job.to != nullptr ? cast_plan(job.source, *job.to) : copy_plan(job.source);
  if (kind == OutputKind::npy && (!planned.levels.empty() || !npy_descr(planned.array.type))) {
    job.as_real_values = true;
    return {planned.name, {{ElementType::of<float>()}, planned.array.shape}};
  }
  if (kind == OutputKind::raw && !planned.levels.empty()) {
    // A fixed scale is the user's own, who can state it again when reading.
    if (job.to == nullptr || job.to->number_type->chooses_scales()) {
      fail("a raw file has no place for scales; write .safetensors, or .npy for the real values");
    }
    planned.levels.clear();
  }
  return planned;
}

class TensorConverter {
 public:
  TensorConverter(const Job& job, const FileTensor& planned, TensorWriter& writer,
                  std::size_t slab_elements)
      : job_(job), planned_(planned), writer_(writer), reader_(job.source, slab_elements) {}

  /// Returns how the values lie outside the type's range, if they do.
  std::optional<std::string> run(ProgressCounter& progress) {
    const NumberType* type =
        job_.to != nullptr && job_.to->number_type ? &*job_.to->number_type : nullptr;
    if (type != nullptr && needs_first_pass(*type, reader_)) {
      reader_.for_each([&](const Slab& slab) {
        reaches_.add(reader_.shape(), slab, reach_of(reader_.values(slab), *type));
        progress.add(0, job_.source.name);
      });
    }
    const auto convert_slab = [&](const Slab& slab) {
      if (type != nullptr) {
        cast(slab, *type);
      } else {
        copy(slab);
      }
      progress.add(slab.size(), job_.source.name);
    };
    reader_.for_each(convert_slab,
                     type != nullptr ? common_block({type, 1}, reader_.shape()) : Shape{});
    if (job_.to == nullptr) copy_levels();
    return type != nullptr ? outside_range(*type, reaches_.of_tensor.largest()) : std::nullopt;
  }

 private:
  ArraySink& sink() { return writer_.sink(planned_.name); }
  ArraySink& level_sink(std::size_t level) {
    return writer_.sink(level_name(planned_.name, scheme_of(planned_), level));
  }

  void copy(const Slab& slab) {
    if (job_.to != nullptr) {
      sink().append(widened<double>(reader_.values(slab)));
    } else if (job_.as_real_values) {
      sink().append(widened<float>(reader_.values(slab)));
    } else {
      sink().append(reader_.stored(slab));
    }
  }

  void copy_levels() {
    for (std::size_t i = 0; i < planned_.levels.size(); ++i) {
      const FileTensor numbers{"", job_.source.levels[i].numbers};
      const SlabReader reader(numbers);
      reader.for_each([&](const Slab& slab) { level_sink(i).append(reader.stored(slab)); });
    }
  }

  void cast(const Slab& slab, const NumberType& type) {
    const Tensor values = reader_.values(slab);
    const Quantized result = cast_values(values, slab, type);
    // After the cast, which has brought the values into the cache while it worked.
    if (!type.chooses_scales()) reaches_.of_tensor.add(reach_of(values, type));
    if (job_.as_real_values) return sink().append(result.dequantize());
    sink().append(result.codes());

    // A number that spans several slabs is written by the one in which its block begins.
    for (std::size_t i = 0; i < planned_.levels.size(); ++i) {
      const auto begins = [](std::size_t origin, std::size_t block) { return origin % block == 0; };
      if (std::ranges::equal(slab.origin, planned_.levels[i].block, begins)) {
        level_sink(i).append(result.levels()[i]);
      }
    }
  }

  [[nodiscard]] Quantized cast_values(const TensorView& values, const Slab& slab,
                                      const NumberType& type) const {
    try {
      return cast_slab(values, slab, reader_.shape(), type, reaches_, job_.first_draw);
    } catch (const Error&) {
      // The cast's own message would give the index within the slab.
      const auto found = find_first(values, [&](double value) {
        return std::isnan(value) || (std::isinf(value) && refuses_infinity(type));
      });
      if (!found || type.format.has_nan()) throw;
      fail("the element at {} is {}, which {} cannot hold",
           index_text(reader_.shape(), slab.first + found->position),
           std::isnan(found->value) ? "NaN" : "infinite", type.format.to_string());
    }
  }

  const Job& job_;
  const FileTensor& planned_;
  TensorWriter& writer_;
  SlabReader reader_;
  Reaches reaches_;
};

std::vector<Job> jobs_for(const TensorFile& source, const std::optional<TargetType>& to,
                          const ConvertOptions& options) {
  std::vector<Job> jobs;
  std::uint64_t draws = 0;
  for (const FileTensor& tensor : source.tensors) {
    const bool cast = to && tensor.array.type.is_real() && !tensor.is_final &&
                      (!options.chosen || options.chosen(tensor));
    if (cast && tensor.is_foreign_part && source.tensors.size() > 1) {
      fail("{} belongs to another tool's codes and scales, and a cast would spoil them; skip it",
           label_of(tensor));
    }
    // Another tool's parts keep their bytes. GGUF's blocks go into our own layout.
    if (cast || tensor.parts.empty() || tensor.layout == kGgufLayout) {
      if (!cast && tensor.layout == kGgufLayout)
        in_context(label_of(tensor), [&] { refuse_unreadable(tensor); });
      jobs.push_back({tensor, cast ? &*to : nullptr, draws});
    } else {
      for (const FileTensor& part : tensor.parts) jobs.push_back({part, nullptr, draws});
    }
    draws += element_count(tensor.array.shape);
  }
  return jobs;
}

/// A neighbour that is named like scales must not make our own casts look like another tool's.
void describe_lookalikes(TensorFile& plan, const std::vector<Job>& jobs) {
  mark_foreign_scales(plan);
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    FileTensor& tensor = plan.tensors[i];
    if (jobs[i].to == nullptr || !jobs[i].to->number_type) continue;
    tensor.is_described = !tensor.foreign_scales.empty();
  }
}

TensorFile tensors_to_cast(const std::vector<Job>& jobs) {
  TensorFile file;
  for (const Job& job : jobs) {
    if (job.to != nullptr) file.tensors.push_back(job.source);
  }
  return file;
}

std::optional<TargetType> seeded(std::optional<TargetType> to) {
  if (!to || !to->number_type) return to;
  Rounding& rounding = to->number_type->rounding;
  if (const auto* stochastic = std::get_if<Stochastic>(&rounding);
      stochastic && stochastic->random) {
    fail("a file cannot be cast with draws of the caller's own; encode first, and save the result");
  }
  rounding = with_seed(rounding);
  return to;
}

}  // namespace

TargetType TargetType::parse(std::string_view text) {
  if (names_float64(text)) return {};
  return {NumberType::parse(text)};
}

std::string TargetType::to_string() const {
  return number_type ? number_type->to_string() : "fp64";
}

Conversion convert(const TensorFile& source, const std::filesystem::path& path,
                   const ConvertOptions& options) {
  const DefaultFloatFlags flags;
  const OutputKind kind = output_kind(path);
  if (kind != OutputKind::safetensors && source.tensors.size() != 1) {
    fail("{} can hold one tensor, and there are {}; write .safetensors, or pick one",
         quote(path.string()), source.tensors.size());
  }
  Conversion result{seeded(options.to)};
  std::vector<Job> jobs = jobs_for(source, result.to, options);
  TensorFile plan{{}, source.metadata};
  const auto is_copied_part = [&](const FileTensor& tensor) {
    return !tensor.parts.empty() && options.chosen && !options.chosen(tensor);
  };
  if (!source.settings.empty() && std::ranges::any_of(source.tensors, is_copied_part)) {
    plan.metadata[kSettingsKey] = source.settings;
  }
  for (Job& job : jobs) {
    FileTensor& planned = plan.tensors.emplace_back(plan_for(job, kind));
    result.as_real_values = job.as_real_values;
    if (!source.has_keys) planned.name = "tensor";
    result.tensors.push_back({job.source.name, planned.array.shape, type_text(job.source),
                              job.to != nullptr, stored_bytes(job.source), stored_bytes(planned)});
  }

  if (kind == OutputKind::safetensors) {
    describe_lookalikes(plan, jobs);
    const bool replaces_plain_weights =
        options.in_place && std::ranges::none_of(source.tensors, [](const FileTensor& tensor) {
          return tensor.layout.empty() && needs_native_layout(tensor);
        });
    if (replaces_plain_weights || is_named_like_weights(path)) refuse_misread_weights(plan, path);
  }
  if (options.in_place && result.to && result.to->number_type) {
    refuse_ruin(tensors_to_cast(jobs), *result.to->number_type, options.progress);
  }

  TensorWriter writer(path, plan);
  ProgressCounter progress(source, options.progress);
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    result.tensors[i].outside_range = in_context(label_of(jobs[i].source), [&] {
      return TensorConverter(jobs[i], plan.tensors[i], writer, options.slab_elements).run(progress);
    });
  }
  result.file_bytes = writer.commit();
  return result;
}

}  // namespace fewbits::detail
