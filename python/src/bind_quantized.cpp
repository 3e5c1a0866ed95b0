#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdint>

#include "arrays.hpp"
#include "bindings.hpp"
#include "core/fail.hpp"
#include "core/float_flags.hpp"
#include "fewbits/choose_scale.hpp"
#include "fewbits/hadamard.hpp"
#include "fewbits/packing.hpp"
#include "format/names.hpp"
#include "measure/statistics.hpp"
#include "number_types.hpp"
#include "place.hpp"
#include "rounding.hpp"

namespace fewbits::python {
namespace {

using namespace nb::literals;
using Extents = nb::typed<nb::tuple, int, nb::ellipsis>;
using State = nb::typed<nb::tuple, nb::object, nb::ellipsis>;
using Block = std::optional<std::vector<std::int64_t>>;

/// A float or an array, as `axis` decides.
struct ScalesName {
  static constexpr auto text = nb::detail::const_name("typing.Any");
};

Extents tuple_of(const Shape& shape) { return nb::tuple(nb::cast(shape)); }

void construct_quantized(Quantized* self, const ArrayLike& codes, const NumberTypeLike& fmt,
                         const ArrayLike& scales, const Block& block,
                         const NumberTypeLike& scale_format, double tensor_scale,
                         const ArrayLike& zero_points, const ArrayLike& offsets) {
  const detail::DefaultFloatFlags flags;
  const NumberType type = number_type(fmt.object, "fmt");
  const volatile double wide_scale = tensor_scale;  // Not to be narrowed before the flags are set.
  QuantizedOptions options{
      .scale_format = Format::parse(type_text(scale_format.object, "scale_format")),
      .tensor_scale = static_cast<float>(wide_scale)};
  if (!zero_points.is_none()) options.zero_points = shared_input(zero_points.object, "zero_points");
  if (!offsets.is_none()) options.offsets = shared_input(offsets.object, "offsets");
  if (block) {
    if (std::ranges::any_of(*block, [](std::int64_t length) { return length <= 0; })) {
      detail::fail("block must have positive lengths, not ({})", detail::joined(*block));
    }
    options.block = Shape(block->begin(), block->end());
  }
  const bool is_default =
      nb::isinstance<nb::int_>(scales.object) && scales.object.equal(nb::int_(1));
  std::optional<Tensor> given;
  if (!is_default) given = shared_input(scales.object, "scales");
  const Tensor elements = shared_input(codes.object, "codes");
  new (self) Quantized(without_gil([&] { return Quantized(elements, type, given, options); }));
}

NdArray dequantize(const Quantized& self, const NumberTypeLike& dtype, const NdArray& out) {
  const Output result = output_or_new(out.object, float_type(dtype), self.shape());
  require_dtype(float_type(dtype), result);
  without_gil([&] { self.dequantize(result.view); }, result.view.size());
  return result.array;
}

/// Widening a subnormal under the caller's flags could give zero.
nb::float_ tensor_scale_of(const Quantized& self) {
  const detail::DefaultFloatFlags flags;
  const volatile float scale = self.tensor_scale();
  return nb::float_(scale);
}

template <Level::Role Role>
std::optional<NdArray> level_of(const Quantized& self) {
  const std::optional<Tensor> numbers = self.level(Role);
  return numbers ? std::optional(to_numpy(*numbers)) : std::nullopt;
}

/// (codes, format, a (role, block, format, numbers) for each level), in tiles.
State state_of(const Quantized& given) {
  const Quantized self = given.as_tiles();
  nb::list levels;
  for (const Level& level : self.scheme().levels) {
    levels.append(nb::make_tuple(detail::name_of(detail::kRoleNames, level.role), level.block,
                                 level.format.to_string(), to_numpy(self.levels()[levels.size()])));
  }
  return nb::tuple(nb::make_tuple(to_numpy(self.codes()), self.format().to_string(), levels));
}

void set_state(Quantized& self, const State& state) {
  // Pickles of version 0.1 hold the constructor's first arguments.
  if (state.size() == 6) {
    return construct_quantized(&self, {state[0]}, {state[1]}, {state[2]}, nb::cast<Block>(state[3]),
                               {state[4]}, nb::cast<double>(state[5]), {nb::none()}, {nb::none()});
  }
  const auto text = [](nb::handle object) { return nb::cast<std::string>(object); };
  Scheme scheme{Format::parse(text(state[1]))};
  std::vector<Tensor> levels;
  for (const nb::handle level : nb::cast<nb::list>(state[2])) {
    scheme.levels.push_back({detail::parse_name(detail::kRoleNames, text(level[0]), "role"),
                             nb::cast<Shape>(level[1]), Format::parse(text(level[2]))});
    levels.push_back(shared_input(nb::object(level[3]), "a level"));
  }
  new (&self) Quantized(scheme, shared_input(nb::object(state[0]), "codes"), levels);
}

void bind_class(nb::module_& module) {
  nb::class_<Quantized>(
      module, "Quantized",
      "Codes with their scales, as a kernel holds them: one code per element, "
      "one scale per block.\n\n"
      "A real value is (stored value - zero point) * scale * `tensor_scale` + offset.")
      .def(
          "__init__", &construct_quantized, "codes"_a, "fmt"_a, "scales"_a = 1, nb::kw_only(),
          "block"_a = nb::none(), "scale_format"_a = "fp32", "tensor_scale"_a = 1.0,
          "zero_points"_a = nb::none(), "offsets"_a = nb::none(),
          "Share existing codes and scales.\n\n"
          "`block` is a shape such as (1, 32) or (128, 128); without it the scales broadcast.\n"
          "Scales in a narrower `scale_format` are codes too. A block format such as mxfp4 brings\n"
          "its own block length and scale format. `zero_points` are codes of an integer `fmt`, "
          "and\n"
          "`offsets` real values, each in the shape of the scales.")
      .def_prop_ro(
          "codes", [](const Quantized& self) { return to_numpy(self.codes()); },
          "One unsigned integer per element.")
      .def_prop_ro(
          "scales", [](const Quantized& self) { return to_numpy(self.scales()); },
          "One per block: float32 values, or codes of `scale_format`.")
      .def_prop_ro("tensor_scale", &tensor_scale_of)
      .def_prop_ro("zero_points", &level_of<Level::Role::zero>, "One code per block, or None.")
      .def_prop_ro("offsets", &level_of<Level::Role::offset>, "One per block, or None.")
      .def_prop_ro(
          "fmt", [](const Quantized& self) { return self.type().to_string(); },
          "The name of the block format, or else of the codes' format.")
      .def_prop_ro("scale_format",
                   [](const Quantized& self) { return self.scale_format().to_string(); })
      .def_prop_ro("shape", [](const Quantized& self) { return tuple_of(self.shape()); })
      .def_prop_ro(
          "block", [](const Quantized& self) { return tuple_of(self.block()); },
          "Elements per scale along each axis.")
      .def_prop_ro("T", &Quantized::transposed, nb::rv_policy::move,
                   "The same tensor with the last two axes exchanged. Nothing is copied.")
      .def("dequantize", &dequantize, "dtype"_a = "float32", nb::kw_only(), "out"_a = nb::none(),
           "Return the real values, as float16, bfloat16, float32 or float64.")
      .def(
          "__array__",
          [](const Quantized& self, const NumberTypeLike& dtype, std::optional<bool> copy) {
            if (copy == false)
              detail::fail("a Quantized holds no real values to share; allow a copy");
            const bool wide = !dtype.is_none() && type_text(dtype.object, "dtype") != "float32";
            return dequantize(self, {nb::str(wide ? "float64" : "float32")}, {nb::none()});
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__repr__",
           [](const Quantized& self) {
             return fmt::format("<Quantized {}, shape {}, one {} scale per {}>",
                                self.type().to_string(), nb::repr(tuple_of(self.shape())).c_str(),
                                self.scale_format().to_string(),
                                nb::repr(tuple_of(self.block())).c_str());
           })
      .def("__getstate__", &state_of)
      .def("__setstate__", &set_state);
}

nb::typed<nb::object, Quantized> quantize_blocks(const ArrayLike& x, const NumberTypeLike& fmt,
                                                 int axis,
                                                 std::optional<std::string_view> scale_rule,
                                                 const RoundingLike& rounding) {
  Place place{{"x", x.object}};
  const Input values = place.input(x.object, "x");
  const SharedType type = shared_type(fmt.object, "fmt");
  BlockOptions options{.axis = axis, .rounding = place.rounding(rounding.object)};
  if (scale_rule)
    options.scale_rule = detail::parse_name(detail::kScaleRuleNames, *scale_rule, "scale rule");
  if (place.is_gpu()) {
    return Place::to_python(
        place.run_on_gpu(&CudaBackEnd::block_quantize, values.view, *type, options));
  }
  // Made where it stays, since each move of its tensors shows in a short cast.
  nb::object result = nb::inst_alloc(nb::type<Quantized>());
  without_gil(
      [&] {
        new (nb::inst_ptr<Quantized>(result))
            Quantized(block_quantize(values.view, *type, options));
        nb::inst_mark_ready(result);
      },
      values.view.size());
  return result;
}

using Axes = std::optional<std::variant<int, std::vector<int>>>;

Annotated<ScalesName> scale_for(const ArrayLike& x, const NumberTypeLike& fmt,
                                std::string_view method, bool power_of_two, const Axes& axis) {
  constexpr detail::Names<ScaleMethod, 2> kMethods{
      {{"max", ScaleMethod::max}, {"mse", ScaleMethod::mse}}};
  const detail::DefaultFloatFlags flags;
  const Input values = input(x.object, "x");
  const NumberType type = number_type(fmt.object, "fmt");
  ScaleOptions options{.method = detail::parse_name(kMethods, method, "method"),
                       .power_of_two = power_of_two};
  if (axis) {
    const int* one = std::get_if<int>(&*axis);
    options.axes = one != nullptr ? std::vector{*one} : std::get<std::vector<int>>(*axis);
  }
  const Tensor scales = without_gil([&] { return choose_scale(values.view, type, options); });
  return {axis ? to_numpy(scales).object : nb::float_(scales.values<float>()[0])};
}

NdArray rotate(const ArrayLike& x, int axis, bool inverse) {
  const Input values = input(x.object, "x");
  return to_numpy(without_gil([&] { return hadamard(values.view, {axis, inverse}); }));
}

/// For the report of a training run: how many values underflowed and were clipped, and the sums of
/// the squared values and of the squared errors. The values are finite.
std::tuple<std::size_t, std::size_t, double, double> cast_damage(const ArrayLike& x,
                                                                 const Quantized& cast) {
  const Input values = input(x.object, "x");
  return without_gil([&] {
    const auto damage = detail::CastDamage::of(values.view, cast);
    return std::tuple{damage.underflow_count, damage.clip_count, damage.squared_values,
                      damage.squared_error};
  });
}

NdArray pack_codes(const ArrayLike& codes, const NumberTypeLike& fmt) {
  const Input source = input(codes.object, "codes");
  const Format format = number_type(fmt.object, "fmt").format;
  return to_numpy(without_gil([&] { return pack(source.view, format); }, source.view.size()));
}

NdArray unpack_codes(const ArrayLike& packed, const NumberTypeLike& fmt, std::int64_t count) {
  if (count < 0) detail::fail("count must not be negative, but is {}", count);
  const nb::handle object = packed.object;
  const bool is_bytes = nb::isinstance<nb::bytes>(object);
  const Input source =
      input(is_bytes ? nb::steal(PyMemoryView_FromObject(object.ptr())) : packed.object, "packed");
  const Format format = number_type(fmt.object, "fmt").format;
  return to_numpy(without_gil([&] { return unpack(source.view, format, count); }));
}

}  // namespace

void bind_quantized(nb::module_& module) {
  bind_class(module);
  module.def("block_quantize", &quantize_blocks, "x"_a, "fmt"_a, nb::kw_only(), "axis"_a = -1,
             "scale_rule"_a = nb::none(), "rounding"_a = nb::none(),
             "Cast to any number type, and keep the codes with their scales.\n\n"
             "Blocks, groups and the rows of @auto-row lie along `axis`.\n"
             "`scale_rule` and `rounding` replace those of the type.");
  module.def(
      "choose_scale", &scale_for, "x"_a, "fmt"_a, nb::kw_only(), "method"_a = "max",
      "power_of_two"_a = false, "axis"_a = nb::none(),
      "Return a scale for casting x to `fmt`: real value = stored value * scale.\n\n"
      "`method` max maps the largest magnitude to the format's largest value; mse looks for\n"
      "the least squared error. Without `axis` the result is a float. With it, elements along\n"
      "that axis (or axes) share a scale, and the result is an array that broadcasts to x.");
  module.def("hadamard", &rotate, "x"_a, nb::kw_only(), "axis"_a = -1, "inverse"_a = false,
             "Rotate each run of 16 along `axis`, as `hadamard=16` does before a cast.\n\n"
             "Zeros first fill the axis up to a multiple of 16.");
  module.def("_cast_damage", &cast_damage, "x"_a, "cast"_a);
  module.def("pack", &pack_codes, "codes"_a, "fmt"_a,
             "Return the codes, in C order, as a little-endian bit stream in flat uint8.");
  module.def("unpack", &unpack_codes, "packed"_a, "fmt"_a, "count"_a,
             "Return the first `count` codes of a stream that `pack` wrote, flat.");
}

}  // namespace fewbits::python
