// The CUDA back end is a module of its own, so that the main one needs no CUDA library.

#include <nanobind/nanobind.h>

#include "back_end.hpp"

// NB_MODULE would not expand the name.
#define FEWBITS_MODULE(name, variable) NB_MODULE(name, variable)

FEWBITS_MODULE(FEWBITS_MODULE_NAME, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace fewbits;
  static const python::CudaBackEnd kBackEnd{
      &detail::gpu::use_device, &cuda::quantize,   &cuda::encode, &cuda::decode,
      &cuda::block_quantize,    &cuda::dequantize, &cuda::matmul};
  module.attr("back_end") = nanobind::capsule(&kBackEnd, python::kCudaBackEndName);
}
