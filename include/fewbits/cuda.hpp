#pragma once

// The casts and the product on a CUDA GPU, with the same bits as on the CPU. Link `fewbits_cuda`.
//
// Every view and tensor here lies in the current GPU's memory, scales and draws included. Work is
// queued on the context's stream, and may still be running when a function returns. Tables such as
// nf4, and zero points that are chosen from the data, are refused.

#include <functional>
#include <variant>

#include "fewbits/cast.hpp"
#include "fewbits/matmul.hpp"
#include "fewbits/quantized.hpp"

struct CUstream_st;  // NOLINT(readability-identifier-naming): CUDA's own name.

namespace fewbits::cuda {

/// The same type as cudaStream_t.
using Stream = CUstream_st*;

struct Context {
  Stream stream = nullptr;
  /// Gives results and temporaries: uninitialised, in C order, and ready for use on `stream`.
  /// Their owner may be released while queued work still uses them. Without it they come from
  /// cudaMallocAsync, and the stream must outlive them.
  std::function<Tensor(const ElementType&, const Shape&)> allocate{};
};

void quantize(const Context& context, const TensorView& values, const MutableView& out,
              const NumberType& type, const CastOptions& options = {});

void encode(const Context& context, const TensorView& values, const MutableView& codes,
            const NumberType& type, const CastOptions& options = {});

void decode(const Context& context, const TensorView& codes, const MutableView& out,
            const NumberType& type, const DecodeOptions& options = {});

/// Codes with one level of scales and a tensor scale. Shapes and types are checked at each use, but
/// not the elements.
struct Quantized {
  Tensor codes{};
  NumberType type{};  ///< As `fewbits::Quantized::type`.
  Tensor scales{};    ///< One per block: float32 values, or codes of `scale_format`.
  Format scale_format{};
  Shape block{};  ///< Elements per scale along every axis.
  float tensor_scale = 1;
};

Quantized block_quantize(const Context& context, const TensorView& values, const NumberType& type,
                         const BlockOptions& options = {});

void dequantize(const Context& context, const Quantized& tensor, const MutableView& out);

using Operand = std::variant<TensorView, Quantized>;

/// Throws Error for accumulators other than `fp32` and the devices.
Tensor matmul(const Context& context, const Operand& a, const Operand& b,
              const MatmulOptions& options = {});

}  // namespace fewbits::cuda
