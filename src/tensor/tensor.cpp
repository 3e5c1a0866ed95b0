#include "fewbits/tensor.hpp"

#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "tensor/layout.hpp"
#include "tensor/memory.hpp"

namespace fewbits {

std::string ElementType::to_string() const {
  if (kind == Kind::coded) return format.to_string();
  if (kind == Kind::float64) return "fp64";
  return fmt::format("{}int{}", kind == Kind::unsigned_integer ? "u" : "", 8 * bytes);
}

Tensor::Tensor(ElementType element, Shape extents)
    : MutableView(nullptr, element, std::move(extents)),
      owner_(detail::allocate(detail::byte_count(type, shape))) {
  data = static_cast<std::byte*>(owner_.get());
}

Tensor Tensor::copy_of(const TensorView& source) {
  constexpr std::size_t kGrain = std::size_t{1} << 17;
  Tensor copy(source.type, source.shape);
  detail::parallel_for(copy.size(), kGrain, [&](std::size_t begin, std::size_t end) {
    detail::gather(source, begin, end - begin, copy.data + begin * copy.type.bytes);
  });
  return copy;
}

void Tensor::require_dense(const ElementType& wanted) const {
  if (type != wanted) {
    detail::fail("the tensor holds {}, not {}", type.to_string(), wanted.to_string());
  }
  if (!detail::is_dense(*this)) {
    detail::fail("the tensor is not a plain array in C order; make one with Tensor::copy_of");
  }
}

}  // namespace fewbits
