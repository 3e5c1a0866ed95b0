#include "matmul/addend.hpp"

#include <algorithm>

#include "cast/runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {

Addend::Addend(const std::optional<TensorView>& values, const Shape& shape, std::string_view what) {
  if (!values) return;
  values_ = broadcast_to(*values, shape, what);
  const bool trailing_axes =
      values->rank() > 0 && values->rank() <= shape.size() &&
      std::equal(values->shape.rbegin(), values->shape.rend(), shape.rbegin());
  if (trailing_axes && values->type == ElementType::of<float>() && is_dense(*values)) {
    period_ = values->size();
  }
}

void Addend::read(std::size_t first, std::size_t count, float* out, std::size_t padded) const {
  if (!values_) {
    count = 0;
  } else if (period_ != 0) {
    std::copy_n(reinterpret_cast<const float*>(values_->data) + first % period_, count, out);
  } else {
    load_floats(*values_, first, count, out);
  }
  std::fill(out + count, out + padded, 0.0F);
}

}  // namespace fewbits::detail
