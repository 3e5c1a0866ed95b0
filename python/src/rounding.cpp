#include "rounding.hpp"

#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "arrays.hpp"
#include "cast/caster.hpp"
#include "cast/draws/stochastic_names.hpp"
#include "core/fail.hpp"
#include "format/names.hpp"

namespace fewbits::python {
namespace {

struct IndexName {
  static constexpr auto text = nb::detail::const_name("typing.SupportsIndex");
};
using Index = Annotated<IndexName>;

/// Python's Stochastic, which keeps the caller's draws alive.
struct OwnedStochastic {
  Stochastic settings;
  std::optional<Tensor> draws;
};

[[noreturn]] void fail_type(const char* wanted, nb::handle object) {
  const auto message = fmt::format("{}, not {}", wanted, nb::inst_name(object).c_str());
  throw nb::type_error(message.c_str());
}

std::uint64_t unsigned_of(const Index& number, const char* name) {
  const nb::object integer = nb::steal(PyNumber_Index(number.object.ptr()));
  if (!integer) {
    PyErr_Clear();
    fail_type(fmt::format("{} must be an integer", name).c_str(), number.object);
  }
  std::uint64_t value = 0;
  if (!nb::try_cast(integer, value)) detail::fail("{} must be from 0 to 2^64 - 1", name);
  return value;
}

void construct_stochastic(OwnedStochastic* self, const Index& seed, const Index& offset,
                          std::optional<int> bits, std::string_view variant,
                          const ArrayLike& random, std::string_view density, double loc,
                          double spread, std::optional<double> low, std::optional<double> high,
                          double p_down) {
  OwnedStochastic made;
  made.settings = {.offset = unsigned_of(offset, "offset"),
                   .bits = bits.value_or(made.settings.bits),
                   .variant = detail::parse_name(detail::kVariantNames, variant, "variant"),
                   .density = detail::parse_name(detail::kDensityNames, density, "density"),
                   .loc = loc,
                   .spread = spread,
                   .low = low,
                   .high = high,
                   .p_down = p_down};
  if (!seed.is_none()) made.settings.seed = unsigned_of(seed, "seed");
  if (!random.is_none()) {
    made.settings.random = made.draws.emplace(shared_input(random.object, "random"));
  }
  // Wrong settings are reported here, rather than at their first use.
  detail::Caster(Format{}, made.settings).fit_draws_to(made.draws ? made.draws->shape : Shape{});
  new (self) OwnedStochastic(std::move(made));
}

/// The constructor's arguments.
nb::dict arguments_of(const OwnedStochastic& self) {
  const Stochastic& settings = self.settings;
  nb::dict arguments;
  arguments["seed"] = settings.seed;
  arguments["offset"] = settings.offset;
  arguments["bits"] = settings.bits;
  arguments["variant"] = detail::name_of(detail::kVariantNames, settings.variant);
  arguments["random"] = self.draws ? to_numpy(*self.draws, false).object : nb::none();
  arguments["density"] = detail::name_of(detail::kDensityNames, settings.density);
  arguments["loc"] = settings.loc;
  arguments["spread"] = settings.spread;
  arguments["low"] = settings.low;
  arguments["high"] = settings.high;
  arguments["p_down"] = settings.p_down;
  return arguments;
}

std::string representation(const OwnedStochastic& self) {
  const nb::dict defaults = arguments_of({});
  std::string text;
  for (const auto& [name, value] : arguments_of(self)) {
    const nb::object usual = defaults[name];
    if (usual.is_none() ? value.is_none() : value.equal(usual)) continue;
    text += fmt::format("{}{}={}", text.empty() ? "" : ", ", nb::str(name).c_str(),
                        nb::repr(value).c_str());
  }
  return "Stochastic(" + text + ")";
}

}  // namespace

[[gnu::noinline]] std::optional<Rounding> rounding_of(nb::handle object) {
  if (object.is_none()) return std::nullopt;
  if (nb::isinstance<OwnedStochastic>(object)) {
    return nb::cast<const OwnedStochastic&>(object).settings;
  }
  std::string_view text;
  if (!nb::try_cast(object, text)) {
    fail_type("rounding must be a text such as 'nearest-even', or a Stochastic", object);
  }
  return detail::parse_rounding(text);
}

[[gnu::noinline]] std::optional<Overflow> overflow_of(nb::handle object) {
  if (object.is_none()) return std::nullopt;
  std::string_view text;
  if (!nb::try_cast(object, text)) fail_type("overflow must be a text such as 'saturate'", object);
  return detail::parse_name(detail::kOverflowNames, text, "overflow policy");
}

void bind_stochastic(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<OwnedStochastic> stochastic(module, "Stochastic",
                                         "Stochastic rounding, for a `rounding=` argument.");
  stochastic
      .def("__init__", &construct_stochastic, "seed"_a = nb::none(), nb::kw_only(), "offset"_a = 0,
           "bits"_a = nb::none(), "variant"_a = "truncate", "random"_a = nb::none(),
           "density"_a = "uniform", "loc"_a = 0.0, "spread"_a = 1.0, "low"_a = nb::none(),
           "high"_a = nb::none(), "p_down"_a = 0.5,
           "Element i, in C order, uses draw `offset + i` of the seed's stream.\n\n"
           "Without a seed, each cast takes a fresh one. `bits` (1 to 32) limits the random bits,\n"
           "and `variant` (truncate, half-up or half-even) cuts a value's position to as many.\n"
           "`random` holds integers below 2**bits that replace the stream. `density`, with `loc`,\n"
           "`spread`, `low`, `high` and `p_down`, shapes the noise as popfloat does.")
      .def("__repr__", &representation)
      .def("__getstate__", &arguments_of)
      .def("__setstate__", [](OwnedStochastic& self, const nb::dict& arguments) {
        const nb::object made = nb::type<OwnedStochastic>()(**arguments);
        new (&self) OwnedStochastic(nb::cast<const OwnedStochastic&>(made));
      });
}

}  // namespace fewbits::python
