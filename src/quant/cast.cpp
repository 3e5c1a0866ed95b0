#include "fewbits/cast.hpp"

#include <array>
#include <atomic>

#include "cast/caster.hpp"
#include "cast/codes.hpp"
#include "cast/outputs.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "format/names.hpp"
#include "quant/chosen_scales.hpp"
#include "quant/column_major.hpp"
#include "quant/hadamard.hpp"
#include "quant/scale_runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace detail {
namespace {

template <class T>
struct alignas(64) RunBuffer : std::array<T, kRunLength> {};

/// Calls `body(first, count)` on every thread. Runs fit a RunBuffer if `buffered`.
template <class Body>
void for_each_run(std::size_t size, bool buffered, const Body& body) {
  parallel_for(size, kTaskElements, [&](std::size_t begin, std::size_t end) {
    const std::size_t step = buffered ? kRunLength : end - begin;
    for (std::size_t first = begin; first < end; first += step) {
      body(first, std::min(step, end - first));
    }
  });
}

template <class T, class View>
bool is_array_of(const View& view) {
  return view.type == ElementType::of<T>() && is_dense(view);
}

/// A cast with the caller's settings folded in, and with scales and draws that `out` cannot spoil.
class PreparedCast {
 public:
  PreparedCast(NumberType type, const std::optional<Scale>& scale, const MutableView& out,
               bool scales_as_floats) {
    if (scale && type.scale != 1) {
      fail("{} has a scale, and another is given beside it; remove one", type.to_string());
    }
    if (const auto* tensor = scale ? std::get_if<TensorView>(&*scale) : nullptr) {
      scales = ScaleRuns(scale_input_.emplace(*tensor, out).view(), out.shape, scales_as_floats);
      if (tensor->size() == 1) {  // A fixed scale is quicker.
        const DefaultFloatFlags flags;
        load_doubles(*tensor, 0, 1, &type.scale);
        scales = {};
      }
    } else if (scale) {
      type.scale = std::get<double>(*scale);
    }
    auto* stochastic = std::get_if<Stochastic>(&type.rounding);
    if (stochastic != nullptr && stochastic->random && may_overlap(*stochastic->random, out)) {
      stochastic->random = draws_.emplace(Tensor::copy_of(*stochastic->random));
    }
    caster = Caster(type);
    caster.fit_draws_to(out.shape);
  }

  Caster caster;
  ScaleRuns scales;

 private:
  std::optional<UnspoiledInput> scale_input_;
  std::optional<Tensor> draws_;
};

NumberType with_options(NumberType type, const CastOptions& options) {
  if (options.rounding) type.rounding = *options.rounding;
  if (options.overflow) type.overflow = options.overflow;
  return type;
}

void require_fixed_scale(const NumberType& type, std::string_view instead) {
  require_unrotated(type);
  if (type.chooses_scales()) {
    fail("{} chooses its own scales, which plain codes do not hold; use {}", type.to_string(),
         instead);
  }
}

template <class T>
void decode_as(const PreparedCast& cast, const void* codes, std::size_t first, std::size_t count,
               const MutableView& out) {
  RunBuffer<T> scale_buffer;
  RunBuffer<T> real_buffer;
  const bool direct = is_array_of<T>(out);
  T* real = direct ? reinterpret_cast<T*>(out.data) + first : real_buffer.data();
  cast.caster.decode(codes, count, real, cast.scales.read(first, count, scale_buffer.data()));
  if (!direct) scatter(real, first, count, out);
}

/// A product of two floats is exact as a double, so it rounds once on its way to a narrow type.
void decode_as_narrow(const PreparedCast& cast, const void* codes, std::size_t first,
                      std::size_t count, const MutableView& out) {
  RunBuffer<float> floats;
  if (cast.scales.empty() && cast.caster.scale() == 1) {
    cast.caster.decode(codes, count, floats.data());
    return store_floats(floats.data(), first, count, out);
  }
  RunBuffer<double> real;
  if (const float* scales = cast.scales.read(first, count, floats.data())) {
    std::copy_n(scales, count, real.data());
  } else {
    std::fill_n(real.data(), count, cast.caster.scale_as<float>());
  }
  cast.caster.decode(codes, count, real.data(), real.data());
  store_doubles(real.data(), first, count, out);
}

void decode_into(const PreparedCast& cast, const void* codes, std::size_t first, std::size_t count,
                 const MutableView& out) {
  if (out.type == ElementType::of<float>()) return decode_as<float>(cast, codes, first, count, out);
  if (out.type.kind == ElementType::Kind::float64) {
    return decode_as<double>(cast, codes, first, count, out);
  }
  decode_as_narrow(cast, codes, first, count, out);
}

/// Casts in the precision of T. False if a value was a NaN that the format cannot hold.
template <class T>
bool cast_all(const PreparedCast& cast, const TensorView& values, const MutableView& out,
              CastOutput output) {
  const bool direct = output == CastOutput::codes ? is_dense(out) : is_array_of<T>(out);
  const bool buffered = !direct || !is_array_of<T>(values) || !cast.scales.empty();
  std::atomic<bool> all_held = true;
  const auto cast_part = [&](const TensorView& source, std::size_t offset, std::size_t first,
                             std::size_t count) {
    RunBuffer<T> value_buffer;
    RunBuffer<T> scale_buffer;
    RunBuffer<T> out_buffer;
    const T* run = read_run(source, offset, count, value_buffer.data());
    const T* scales = cast.scales.read(first, count, scale_buffer.data());
    void* plain = direct ? static_cast<void*>(out.data + first * out.type.bytes) : &out_buffer;
    const bool gives_values = output != CastOutput::codes && out.type == ElementType::of<T>();
    const bool held = gives_values
                          ? cast.caster.quantize(run, count, static_cast<T*>(plain), first, scales)
                          : cast.caster.encode(run, count, plain, first, scales);
    if (!held) all_held = false;
    if (output != CastOutput::codes && !gives_values) {
      decode_into(cast, plain, first, count, out);
    } else if (!direct) {
      scatter(plain, first, count, out);
    }
  };
  if (is_large_and_column_major(values)) {
    for_each_tiled_run(values, cast_part);
  } else {
    for_each_run(values.size(), buffered, [&](std::size_t first, std::size_t count) {
      cast_part(values, first, first, count);
    });
  }
  return all_held;
}

void cast_tensor(const TensorView& values, const MutableView& out, const NumberType& type,
                 const CastOptions& options, CastOutput output) {
  const bool in_floats = exact_in_float32(values.type);
  const bool out_floats = output != CastOutput::codes && out.type != ElementType::of<double>();
  const NumberType target = with_options(type, options);
  const PreparedCast cast(options.scale ? target : as_cast_of(values.type, target), options.scale,
                          out, in_floats || out_floats);
  const UnspoiledInput input(values, out);
  // Found beforehand, since the error must not cost the caller the values.
  if (input.is_overwritten()) fail_on_nan(values, type.format);
  const bool held = in_floats ? cast_all<float>(cast, input.view(), out, output)
                              : cast_all<double>(cast, input.view(), out, output);
  if (!held) fail_on_nan(input.view(), type.format);
}

}  // namespace
}  // namespace detail

void quantize(const TensorView& values, const MutableView& out, const NumberType& type,
              const CastOptions& options) {
  detail::require_float_output(out);
  detail::require_output_shape(out, values.shape);
  if (type.hadamard != 0) return detail::quantize_rotated(values, out, type, options);
  if (type.chooses_scales()) {
    if (options.scale) detail::fail("{} chooses its own scales; remove scale", type.to_string());
    if (options.overflow) {
      return detail::quantize_with_chosen_scales(values, out, detail::with_options(type, options));
    }
    return detail::quantize_with_chosen_scales(values, out, type, {.rounding = options.rounding});
  }
  detail::cast_tensor(values, out, type, options, detail::CastOutput::real_values);
}

void encode(const TensorView& values, const MutableView& codes, const NumberType& type,
            const CastOptions& options) {
  detail::require_fixed_scale(type, "block_quantize");
  const ElementType wanted = ElementType::codes_of(type.format);
  if (codes.type != wanted && codes.type != ElementType::coded(type.format)) {
    detail::fail("out must hold {} for the codes of {}, not {}", wanted.to_string(),
                 type.format.to_string(), codes.type.to_string());
  }
  detail::require_output_shape(codes, values.shape);
  detail::cast_tensor(values, codes, type, options, detail::CastOutput::codes);
}

void decode(const TensorView& codes, const MutableView& out, const NumberType& type,
            const DecodeOptions& options) {
  using namespace detail;
  require_fixed_scale(type, "Quantized with the scales, and its dequantize");
  require_float_output(out);
  require_output_shape(out, codes.shape);
  require_codes(codes, type.format);
  NumberType stored = type.format;
  stored.scale = type.scale;
  const PreparedCast cast(stored, options.scale, out, out.type != ElementType::of<double>());
  const UnspoiledInput input(codes, out);
  const TensorView& source = input.view();
  const std::size_t code_bytes = type.format.code_bytes();
  const bool direct = source.type.bytes == code_bytes && is_dense(source);
  const bool plain_out = is_array_of<float>(out) || is_array_of<double>(out);
  for_each_run(source.size(), !direct || !plain_out || !cast.scales.empty(),
               [&](std::size_t first, std::size_t count) {
                 RunBuffer<std::uint32_t> buffer;
                 if (!direct) load_low_bits(source, first, count, code_bytes, &buffer);
                 const void* plain = &buffer;
                 decode_into(cast, direct ? source.data + first * code_bytes : plain, first, count,
                             out);
               });
}

}  // namespace fewbits
