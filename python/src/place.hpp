#pragma once

#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

#include "../cuda/back_end.hpp"
#include "arrays.hpp"
#include "fewbits/cast.hpp"

namespace fewbits::python {

/// Where the tensors of one call lie: on the host, or on one GPU of one framework. A function that
/// runs on both takes its tensors through this, and parses its other arguments as any other does.
class Place {
 public:
  using Argument = std::pair<const char*, nb::handle>;

  /// Raises if the arguments lie in different places. Their GPU is current while this lives.
  Place(std::initializer_list<Argument> tensors);
  ~Place();
  Place(const Place&) = delete;
  Place& operator=(const Place&) = delete;

  [[nodiscard]] bool is_gpu() const { return gpu_.is_valid(); }

  Input input(nb::handle object, const char* name);
  Output output_or_new(nb::handle out, const ElementType& type, const Shape& shape);
  /// A `scale=` argument, which lives as long as this does.
  std::optional<Scale> scale(nb::handle object);
  /// A `rounding=` argument, with its own draws in this place.
  std::optional<Rounding> rounding(nb::handle object);

  /// Calls the element-wise function for this place, as `without_gil` does.
  template <class OnHost, class OnGpu, class... Arguments>
  void run_on_elements(OnHost on_host, OnGpu on_gpu, const TensorView& source,
                       const Arguments&... arguments) const {
    if (is_gpu()) return run_on_gpu(on_gpu, source, arguments...);
    without_gil([&] { on_host(source, arguments...); }, source.size());
  }

  // The rest is for a GPU only.
  template <class OnGpu, class... Arguments>
  auto run_on_gpu(OnGpu function, const Arguments&... arguments) const {
    return without_gil([&] { return (back_end_->*function)(context_, arguments...); });
  }
  cuda::Operand operand(nb::handle object, const char* name);
  [[nodiscard]] static NdArray to_python(const Tensor& result);
  [[nodiscard]] static nb::object to_python(const cuda::Quantized& result);

 private:
  Tensor exported(nb::handle object, const char* name);

  /// A `fewbits._cuda_frameworks.Place`, or null on the host.
  nb::object gpu_;
  const CudaBackEnd* back_end_ = nullptr;
  cuda::Context context_;
  std::vector<Tensor> held_;
  nb::object scale_owner_;
};

void bind_place(nb::module_& module);

}  // namespace fewbits::python
