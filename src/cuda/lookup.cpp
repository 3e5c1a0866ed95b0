#include "cuda/lookup.hpp"

#include <cmath>

#include "cuda/platform.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::gpu {
namespace {

// A table costs two more launches, and should stay in the cache.
constexpr std::size_t kFewestElements = 1 << 18;
constexpr std::size_t kFewestUsesPerEntry = 8;
constexpr int kMostKeyBits = 18;

template <class Visit>
void with_narrow_word(std::size_t bytes, const Visit& visit) {
  if (bytes == 1) return visit(std::uint8_t{});
  return bytes == 2 ? visit(std::uint16_t{}) : visit(std::uint32_t{});
}

}  // namespace

std::optional<int> droppable_bits(const ElementType& input, const CastPlan& plan, double scale) {
  if (plan.random_bits != 0) return std::nullopt;
  if (input != ElementType::of<float>()) return 0;
  // Rounding to odd with two bits to spare changes no later rounding. The two are there if the
  // scale is a power of two, and the format is nowhere finer than among float32's normal values.
  const Format& format = plan.format;
  int exponent = 0;
  const bool power_of_two = std::frexp(static_cast<float>(scale), &exponent) == 0.5F;
  const int finest_exponent = format.min_exponent() + exponent - (format.subnormals() ? 1 : 2);
  if (!power_of_two || finest_exponent < Format::fp32().min_exponent()) return 0;
  return std::max(Format::fp32().man() - format.man() - 2, 0);
}

bool look_up(const Context& context, const TensorView& in, const MutableView& out, int dropped_bits,
             const Cast& cast) {
  const int key_bits = 8 * static_cast<int>(in.type.bytes) - dropped_bits;
  if (key_bits > kMostKeyBits || out.type.bytes > sizeof(std::uint32_t)) return false;
  const std::size_t entries = std::size_t{1} << key_bits;
  const std::size_t size = in.size();
  if (size < std::max(kFewestElements, kFewestUsesPerEntry * entries)) return false;
  if (!is_packed(in) || !is_packed(out)) return false;

  const Tensor keys = new_temporary(context, in.type, {entries});
  const Tensor table = new_temporary(context, out.type, {entries});
  launch(context.stream, entries, KeysBody{elements_of(keys), dropped_bits});
  cast(keys, table);
  with_narrow_word(in.type.bytes, [&]<class In>(In) {
    with_narrow_word(out.type.bytes, [&]<class Out>(Out) {
      using Body = LookupBody<In, Out>;
      launch(context.stream, ceil_div(size, Body::kCount),
             Body{size, reinterpret_cast<const In*>(in.data), reinterpret_cast<Out*>(out.data),
                  reinterpret_cast<const Out*>(table.data), dropped_bits});
    });
  });
  return true;
}

}  // namespace fewbits::detail::gpu
