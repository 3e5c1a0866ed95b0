#pragma once

#include <cstddef>
#include <vector>

#include "core/function_ref.hpp"
#include "fewbits/io.hpp"
#include "io/stored.hpp"

namespace fewbits::detail {

inline constexpr std::size_t kSlabElements = std::size_t{1} << 20;

/// Covers a tensor in C order with slabs of at most `most` elements. An empty one has none.
/// If there is a `block`, none is cut in two, even if that takes a larger slab.
void for_each_slab(const Shape& shape, std::size_t most, const Shape& block,
                   FunctionRef<void(const Slab&)> visit);

/// Reads a file's tensor one slab at a time, and keeps no more of the file than that in memory.
class SlabReader {
 public:
  /// `tensor` must outlive the reader.
  explicit SlabReader(const FileTensor& tensor, std::size_t most = kSlabElements);

  [[nodiscard]] const Shape& shape() const { return tensor_.array.shape; }
  [[nodiscard]] std::size_t most() const { return most_; }
  /// Drops the file's pages, once a slab is done with. `for_each` does so by itself.
  void release(const Slab& slab) const;
  void for_each(FunctionRef<void(const Slab&)> visit, const Shape& block = {}) const;

  /// The elements as stored, in the slab's shape, with one code to an element.
  [[nodiscard]] Tensor stored(const Slab& slab) const;
  /// The same where there are no scales, and otherwise the real values as float32.
  [[nodiscard]] Tensor values(const Slab& slab) const;
  /// The whole tensor with its levels.
  [[nodiscard]] Quantized quantized() const;

 private:
  [[nodiscard]] Tensor numbers(std::size_t level, const Slab& part) const;

  const FileTensor& tensor_;
  std::size_t most_;
  Tensor elements_;
  std::vector<Tensor> levels_;
};

/// A copy of the values as a plain array of float or double.
template <class T>
Tensor widened(const TensorView& values);

}  // namespace fewbits::detail
