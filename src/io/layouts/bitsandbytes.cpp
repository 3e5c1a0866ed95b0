// bitsandbytes' NF4: one flat run of codes, high nibble first, whose blocks cross rows.

#include <algorithm>
#include <array>
#include "core/fail.hpp"
#include "core/float_flags.hpp"
#include "io/layouts/layout.hpp"
#include "io/layouts/packed.hpp"
#include "io/slabs.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

constexpr std::array<std::uint8_t, 2> kHighFirst{1, 0};
constexpr std::string_view kQuantState = ".quant_state.bitsandbytes__";

std::optional<std::string> claim_bitsandbytes(const FileTensor& stored,
                                              const StoredNames& /*names*/, bool is_configured) {
  const std::size_t at = stored.name.rfind(kQuantState);
  if (at != std::string::npos) return stored.name.substr(0, at);
  return is_configured ? stem_of(stored.name, ".absmax") : std::nullopt;
}

StoredArray take_floats(Claim& claim, const std::string& part, std::size_t count) {
  StoredArray numbers = claim.take_numbers(part);
  require_shape(part, numbers.shape, {count});
  return numbers;
}

/// Double quantisation keeps each scale as an index into a table, which has scales of its own.
StoredArray nested_scales(Claim& claim, const Tree& state, std::size_t count) {
  const std::string& name = claim.name();
  const StoredArray codes = take_floats(claim, name + ".absmax", count);
  if (codes.type.element.bytes != 1) fail("{} should hold bytes", quote(name + ".absmax"));
  const std::size_t run = std::min(size_setting(state, "nested_blocksize", 256), count);
  const StoredArray table = take_floats(claim, name + ".nested_quant_map", 256);
  const StoredArray scales = take_floats(claim, name + ".nested_absmax", ceil_div(count, run));
  if (!field(state, "nested_offset").is_number()) fail("'nested_offset' must be a number");
  const auto offset = state["nested_offset"].get<float>();
  return array_from({}, {count}, [=](const Slab& slab) {
    const DefaultFloatFlags flags;
    const Tensor bytes = codes.open();
    const Tensor entries = widened<float>(table.open());
    const Tensor factors = widened<float>(scales.open());
    const auto entry = entries.values<float>();
    const auto factor = factors.values<float>();
    Tensor result(ElementType::of<float>(), slab.shape);
    for (std::size_t at = slab.first; float& scale : result.values<float>()) {
      scale = entry[std::to_integer<std::size_t>(bytes.data[at])] * factor[at / run] + offset;
      ++at;
    }
    return result;
  });
}

/// The bytes of a tensor, whatever type it is said to have.
Tensor bytes_in(const StoredArray& array) {
  const Tensor stored = array.open();
  return {{stored.data, ElementType::of<std::uint8_t>(), {array.type.bytes_for(array.shape)}},
          stored.owner()};
}

FileTensor read_bitsandbytes(Claim& claim) {
  const std::string& name = claim.name();
  const std::string state_part = fmt::format("{}{}", name, kQuantState);
  if (claim.has(state_part + "fp4")) fail("its quant_type is 'fp4', and fewbits reads nf4");
  const Tensor text = bytes_in(claim.take(state_part + "nf4"));
  const Tree state = in_context(quote(state_part + "nf4"), [&] {
    return parse_configuration({reinterpret_cast<const char*>(text.data), text.size()});
  });
  const Shape shape = sizes_field(state, "shape");
  const Format format = Format::nf4();
  const std::size_t count = StoredType{ElementType::coded(format)}.bytes_for(shape);
  const Tensor table = widened<float>(take_floats(claim, name + ".quant_map", 16).open());
  if (!std::ranges::equal(table.values<float>(), format.table())) {
    fail("{} is not NF4's table", quote(name + ".quant_map"));
  }

  const StoredArray flat =
      packed_along(array_over(bytes_in(claim.take(name))), 0, format, count, kHighFirst);
  FileTensor tensor{name, array_from(format, shape, [flat](const Slab& slab) {
                      const Tensor codes = flat.read({slab.first, {slab.first}, {slab.size()}});
                      return Tensor({codes.data, codes.type, slab.shape}, codes.owner());
                    })};
  if (count == 0 || shape.empty()) fail("its shape {} holds no block", shape_text(shape));
  const std::size_t run = std::min<std::size_t>(size_setting(state, "blocksize", 64), INT32_MAX);
  const std::size_t blocks = ceil_div(count, run);
  const bool is_nested = state.contains("nested_offset") || claim.has(name + ".nested_absmax");
  const StoredArray scales = is_nested ? nested_scales(claim, state, blocks)
                                       : take_floats(claim, name + ".absmax", blocks);
  if (scales.type.element.bytes == 1) fail("{} is missing", quote(name + ".nested_absmax"));
  tensor.levels.push_back({Level::Role::scale, {run}, scales});
  tensor.grouping = Grouping::runs;
  return tensor;
}

}  // namespace

Layout bitsandbytes_layout() {
  return {{"bitsandbytes", ""}, &claim_bitsandbytes, [](const Tree&) {
            return Layout::Reader(&read_bitsandbytes);
          }};
}

}  // namespace fewbits::detail
