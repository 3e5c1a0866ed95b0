#include "fewbits/activation.hpp"

#include <algorithm>
#include <array>

#include "activation/runs.hpp"
#include "cast/outputs.hpp"
#include "cast/runs.hpp"
#include "core/parallel.hpp"
#include "core/text.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace {

constexpr detail::Names<Activation, 5> kActivationNames{{{"gelu", Activation::gelu},
                                                         {"gelu-tanh", Activation::gelu_tanh},
                                                         {"gelu-quick", Activation::gelu_quick},
                                                         {"silu", Activation::silu},
                                                         {"relu", Activation::relu}}};

template <class View>
bool is_float_array(const View& view) {
  return view.type == ElementType::of<float>() && detail::is_dense(view);
}

/// The views have one shape. `other` may be null.
void activate_all(const TensorView& x, const TensorView* other, const MutableView& out,
                  Activation activation) {
  using namespace detail;
  const bool direct = is_float_array(out);
  const bool buffered =
      !direct || !is_float_array(x) || (other != nullptr && !is_float_array(*other));
  parallel_for(x.size(), 32 * kRunLength, [&](std::size_t begin, std::size_t end) {
    alignas(64) std::array<float, kRunLength> buffer;
    alignas(64) std::array<float, kRunLength> other_buffer;
    const std::size_t step = buffered ? kRunLength : end - begin;
    for (std::size_t first = begin; first < end; first += step) {
      const std::size_t count = std::min(step, end - first);
      const float* run = read_run(x, first, count, buffer.data());
      float* result = direct ? reinterpret_cast<float*>(out.data) + first : buffer.data();
      if (other != nullptr) {
        activate_gated_run(activation, run, read_run(*other, first, count, other_buffer.data()),
                           result, count);
      } else {
        activate_run(activation, run, result, count);
      }
      if (!direct) store_floats(result, first, count, out);
    }
  });
}

}  // namespace

Activation parse_activation(std::string_view text) {
  return detail::parse_name(kActivationNames, text, "activation");
}

std::string_view to_string(Activation activation) {
  return detail::name_of(kActivationNames, activation);
}

void activate(const TensorView& x, const MutableView& out, Activation activation) {
  detail::require_float_output(out);
  detail::require_output_shape(out, x.shape);
  activate_all(detail::UnspoiledInput(x, out).view(), nullptr, out, activation);
}

void activate_gated(const TensorView& x, const TensorView& other, const MutableView& out,
                    Activation activation) {
  detail::require_float_output(out);
  detail::require_output_shape(out, detail::broadcast_shapes(x.shape, other.shape));
  const TensorView whole_x = detail::broadcast_to(x, out.shape, "x");
  const TensorView whole_other = detail::broadcast_to(other, out.shape, "other");
  activate_all(detail::UnspoiledInput(whole_x, out).view(),
               &detail::UnspoiledInput(whole_other, out).view(), out, activation);
}

}  // namespace fewbits
