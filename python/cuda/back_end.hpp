#pragma once

#include "cuda/platform.hpp"
#include "fewbits/cuda.hpp"

namespace fewbits::python {

/// What the CUDA module hands to the main one, which parses the arguments of both devices.
struct CudaBackEnd {
  decltype(&detail::gpu::use_device) use_device;
  decltype(&cuda::quantize) quantize;
  decltype(&cuda::encode) encode;
  decltype(&cuda::decode) decode;
  decltype(&cuda::block_quantize) block_quantize;
  decltype(&cuda::dequantize) dequantize;
  decltype(&cuda::matmul) matmul;
};

inline constexpr const char* kCudaBackEndName = "fewbits.CudaBackEnd";

}  // namespace fewbits::python
