#pragma once

#include "cuda/cast_bodies.hpp"
#include "cuda/memory.hpp"

namespace fewbits::detail::gpu {

/// Throws Error, which names the type, if it needs what no kernel has: a table or zero points.
void require_kernels_for(const NumberType& type);

/// The rounding with a zero in place of the caller's own draws, for the CPU's checks.
Rounding without_draws(Rounding rounding);

/// Checks the caller's own draws, if there are any, and takes a fresh seed where one is missing.
Encoder encoder_for(const Context& context, const NumberType& type, const Shape& shape);

/// Throws Error unless the view holds floating-point numbers of a type that has NaN.
RealOutput real_output(const MutableView& out);

/// Throws an Error that names the first NaN, if there is one and the format has none.
void refuse_nan(const Context& context, const TensorView& values, const Format& format);

}  // namespace fewbits::detail::gpu
