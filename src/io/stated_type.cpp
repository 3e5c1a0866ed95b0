#include "io/stated_type.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cast/caster.hpp"
#include "cast/codes.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "format/names.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

using Form = StoredType::Form;

constexpr const char* kHowToState = "state its dtype, such as fp32, bf16 or e4m3fn";

/// Integers that hold a format's codes, seen as that format.
StoredArray reinterpreted(StoredArray array, const StoredType& type) {
  // Narrow signed codes are copied below, and dropping a copy's pages would wipe the heap.
  if (array.type.element.kind == ElementType::Kind::signed_integer &&
      type.element.format.bits() % 8 != 0) {
    array.evictable = false;
  }
  array.type = type;
  array.open = [open = std::move(array.open), element = type.element] {
    Tensor tensor = open();
    const int bits = element.format.bits();
    if (element.kind == ElementType::Kind::coded && bits < static_cast<int>(8 * element.bytes)) {
      if (holds_signed_codes(tensor, element.format)) {
        require_codes(tensor, element.format);
        Tensor codes(element, tensor.shape);
        load_codes(tensor, element.format, 0, tensor.size(), codes.data);
        return codes;
      }
      tensor.type = ElementType::codes_of(element.format);
      if (const auto wide = find_wider_than(tensor, bits)) {
        fail("the element at {} is {}, too large for a code of {}; are the codes packed?",
             index_text(tensor.shape, wide->position), wide->value, element.to_string());
      }
    }
    tensor.type = element;
    return tensor;
  };
  return array;
}

/// Values that were widened for the file, as PyTorch users do since NumPy lacks bf16.
Tensor exact_codes(const TensorView& values, const Format& format) {
  Tensor codes(ElementType::coded(format), values.shape);
  const Caster caster(format, Round::nearest_even, Overflow::ieee);
  parallel_for(values.size(), 64 * kRunLength, [&](std::size_t begin, std::size_t end) {
    std::array<double, kRunLength> wide;
    std::array<double, kRunLength> narrow;
    for (std::size_t first = begin; first < end; first += kRunLength) {
      const std::size_t count = std::min(kRunLength, end - first);
      std::byte* run = codes.data + first * codes.type.bytes;
      load_doubles(values, first, count, wide.data());
      caster.encode(wide.data(), count, run);
      caster.decode(run, count, narrow.data());
      for (std::size_t i = 0; i < count; ++i) {
        if (wide[i] == narrow[i] || (std::isnan(wide[i]) && std::isnan(narrow[i]))) continue;
        fail("it holds {}, not {}, which lacks the value {} at {}; leave out the dtype",
             values.type.to_string(), format.to_string(), wide[i],
             index_text(values.shape, first + i));
      }
    }
  });
  return codes;
}

void apply_type(FileTensor& tensor, const StatedType& stated) {
  StoredArray& array = tensor.array;
  const StoredType stored = array.type;
  const ElementType& wanted = stated.type.element;
  if (stored.element == wanted && (stored.form == stated.type.form || stored.is_real())) return;

  const bool holds_codes =
      stored.form == Form::untyped ||
      (stored.form == Form::plain && !stored.is_real() && stated.type.is_real());
  if (holds_codes && stored.element.bytes == wanted.bytes) {
    array = reinterpreted(array, stated.type);
  } else if (stored.is_real() && stored.element.bytes >= 4 && tensor.levels.empty() &&
             stated.scale == 1 && wanted.kind == ElementType::Kind::coded) {
    array = {stated.type, array.shape,
             [open = array.open, wanted] { return exact_codes(open(), wanted.format); }};
  } else {
    fail("it holds {}, not {}; {} the dtype", stored.to_string(), stated.type.to_string(),
         holds_codes ? "change" : "leave out");
  }
  tensor.safetensors_dtype = {};
}

void apply_scale(FileTensor& tensor, float scale) {
  if (!tensor.levels.empty()) fail("it has scales of its own; leave the @ part out of the dtype");
  const Tensor value(ElementType::of<float>(), {});
  std::memcpy(value.data, &scale, sizeof scale);
  tensor.levels = {{Level::Role::scale, tensor.array.shape, array_over(value)}};
  tensor.safetensors_dtype = {};
}

}  // namespace

StatedType parse_stated_type(std::string_view text) {
  if (names_float64(text)) return {{ElementType::of<double>()}};
  std::string name = normalised(text);
  if (name.starts_with("torch.") || name.starts_with("numpy.") || name.starts_with("np.")) {
    name.erase(0, name.find('.') + 1);
  }
  if (name == "bool") return {{ElementType::of<std::uint8_t>(), Form::boolean}};
  for (const auto kind : {ElementType::Kind::signed_integer, ElementType::Kind::unsigned_integer}) {
    for (const std::size_t bytes : {1, 2, 4, 8}) {
      if (const ElementType type{kind, bytes}; name == type.to_string()) return {{type}};
    }
  }
  const NumberType type = NumberType::parse(text);
  if (type.chooses_scales()) {
    fail("a stored type cannot choose scales as {} does; state a format such as {}, or {}@0.25",
         quote(text), type.format.to_string(), type.format.to_string());
  }
  const DefaultFloatFlags flags;
  return {{ElementType::coded(type.format)},
          Caster(type).scale_as<float>(),
          name.find('@') != std::string::npos};
}

bool is_meant_for(const std::optional<StatedType>& stated, const FileTensor& tensor) {
  const StoredType& stored = tensor.array.type;
  if (stored.form == Form::untyped) return true;
  if (!stated || stored.form == Form::boolean) return false;
  const ElementType& wanted = stated->type.element;
  if (stored.element == wanted) return true;
  // Nobody hides float32 in integers, as NumPy has that type. A scale must not miss a narrow
  // format.
  const bool same_narrow_width = stored.element.bytes == wanted.bytes && wanted.bytes <= 2;
  return same_narrow_width && stated->type.is_real() && (!stored.is_real() || stated->scale != 1);
}

Shape parse_shape(std::string_view text) {
  constexpr std::string_view kSeparators = ",xX*()[] \t\r\n";
  Shape shape;
  for (std::size_t at = text.find_first_not_of(kSeparators); at != std::string_view::npos;) {
    const std::size_t end = text.find_first_of(kSeparators, at);
    shape.push_back(static_cast<std::size_t>(
        parse_integer(text.substr(at, end - at), "each extent of a shape", 0, INT64_MAX)));
    at = text.find_first_not_of(kSeparators, end);
  }
  return shape;
}

StoredArray read_raw(const Bytes& file, const LoadOptions& options) {
  if (!options.dtype)
    fail("it is not .npy, .npz or safetensors, nor GGUF; if it is raw, {}", kHowToState);
  const StoredType type = parse_stated_type(*options.dtype).type;
  const StoredType packed{type.element, Form::packed};
  const bool may_be_packed = type.is_real() && packs(type.element.format);
  const std::optional<Shape>& stated = options.shape ? options.shape : options.raw_shape;
  if (!stated && may_be_packed) {
    fail("state its shape, which tells whether the {} codes are packed", type.to_string());
  }
  if (!stated && file.size() % type.element.bytes != 0) {
    fail("its {} bytes are not a whole number of {} values", file.size(), type.to_string());
  }
  const Shape shape = stated.value_or(Shape{file.size() / type.element.bytes});
  const std::size_t needed = type.bytes_for(shape);
  if (may_be_packed && file.size() == needed && needed > 1 && needed == packed.bytes_for(shape)) {
    fail("{} codes of {} take {} bytes whether packed or not; use .npy or safetensors", needed,
         type.to_string(), needed);
  }
  if (file.size() == needed) return reinterpreted(array_over(file, type, shape), type);
  if (may_be_packed && file.size() == packed.bytes_for(shape)) {
    return array_over(file, packed, shape);
  }
  fail("it has {} bytes, but {} {} needs {}{}; it is cut off, or the type or shape is wrong",
       file.size(), type.to_string(), shape_text(shape), needed,
       may_be_packed ? fmt::format(", or {} packed", packed.bytes_for(shape)) : "");
}

void apply_stated(FileTensor& tensor, const LoadOptions& options) {
  if (options.shape && *options.shape != tensor.array.shape) {
    fail("it has shape {}, not {}", shape_text(tensor.array.shape), shape_text(*options.shape));
  }
  if (options.dtype) {
    const StatedType stated = parse_stated_type(*options.dtype);
    apply_type(tensor, stated);
    const DefaultFloatFlags flags;
    if (stated.scale != 1 && element_count(tensor.array.shape) > 0)
      apply_scale(tensor, stated.scale);
  } else if (const StoredType& type = tensor.array.type; type.form == Form::untyped) {
    fail("NumPy saved it as {}, which does not tell the format; state its dtype, such as {}",
         type.to_string(), type.element.bytes == 1 ? "e4m3fn" : "bf16");
  }
}

}  // namespace fewbits::detail
