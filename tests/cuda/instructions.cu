#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include "cuda/instructions.hpp"

#define TOOLKIT_VERSION (100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__)

namespace fewbits::test {
namespace {

constexpr unsigned kBlocks = 1024;
constexpr unsigned kThreads = 128;  // One warpgroup.
constexpr unsigned kStepWords = kStepBytes / 4;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw Error(std::string("CUDA: ") + cudaGetErrorString(status));
}

void finish_kernel() {
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());
}

__nv_fp8_interpretation_t interpretation_of(const Format& format) {
  return format == Format::e5m2() ? __NV_E5M2 : __NV_E4M3;
}

__device__ float value_of(std::uint8_t code, __nv_fp8_interpretation_t kind) {
  return __half2float(__nv_cvt_fp8_to_halfraw(code, kind));
}

__global__ void fill(std::uint32_t* words, std::size_t size, std::uint32_t first) {
  for (std::size_t i = blockIdx.x * kThreads + threadIdx.x; i < size; i += kBlocks * kThreads) {
    words[i] = first + static_cast<std::uint32_t>(i);
  }
}

__global__ void count_unlike(const float* floats, const std::uint8_t* codes, std::size_t size,
                             __nv_fp8_interpretation_t kind, __nv_saturation_t saturation,
                             unsigned long long* count) {
  for (std::size_t i = blockIdx.x * kThreads + threadIdx.x; i < size; i += kBlocks * kThreads) {
    const std::uint8_t theirs = __nv_cvt_float_to_fp8(floats[i], saturation, kind);
    const bool both_nan = isnan(value_of(theirs, kind)) && isnan(value_of(codes[i], kind));
    if (theirs != codes[i] && !both_nan) atomicAdd(count, 1);
  }
}

__global__ void decode_all(float* floats, __nv_fp8_interpretation_t kind) {
  floats[threadIdx.x] = value_of(static_cast<std::uint8_t>(threadIdx.x), kind);
}

enum class Types {
  fp16,
  bf16,
  tf32,
  e4m3,
  e5m2,
  e4m3_e5m2,
  fp16_to_half,
  e4m3_to_half,
};

// Counted in 32-bit words, every type has the same layout. Lane 4g + t of a warp holds words t and
// t + 4 of a's rows g and g + 8 and of b's column g, and columns 2t and 2t + 1 of those rows' sums.
struct Fragments {
  std::uint32_t a[4];
  std::uint32_t b[2];
  float sums[4];
  std::uint32_t half_sums[2];
};

#define MMA_OPERANDS "r"(f.a[0]), "r"(f.a[1]), "r"(f.a[2]), "r"(f.a[3]), "r"(f.b[0]), "r"(f.b[1])
#define FLOAT_SUMS "+f"(f.sums[0]), "+f"(f.sums[1]), "+f"(f.sums[2]), "+f"(f.sums[3])
#define HALF_SUMS "+r"(f.half_sums[0]), "+r"(f.half_sums[1])

#define MMA(k, types)                                                       \
  asm volatile("mma.sync.aligned.m16n8k" k ".row.col.f32." types            \
               ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : FLOAT_SUMS                                                 \
               : MMA_OPERANDS)
#define MMA_TO_HALF(k, types)                                    \
  asm volatile("mma.sync.aligned.m16n8k" k ".row.col.f16." types \
               ".f16 {%0,%1}, {%2,%3,%4,%5}, {%6,%7}, {%0,%1};"  \
               : HALF_SUMS                                       \
               : MMA_OPERANDS)

template <Types T>
__device__ void mma_sync(Fragments& f) {
  if (T == Types::fp16) MMA("16", "f16.f16");
  if (T == Types::bf16) MMA("16", "bf16.bf16");
  if (T == Types::tf32) MMA("8", "tf32.tf32");
  if (T == Types::fp16_to_half) MMA_TO_HALF("16", "f16.f16");
#if __CUDA_ARCH__ >= 890 && TOOLKIT_VERSION >= FEWBITS_TOOLKIT_FOR_FP8_MMA
  if (T == Types::e4m3) MMA("32", "e4m3.e4m3");
  if (T == Types::e5m2) MMA("32", "e5m2.e5m2");
  if (T == Types::e4m3_e5m2) MMA("32", "e4m3.e5m2");
#endif
#if __CUDA_ARCH__ >= 890 && TOOLKIT_VERSION >= FEWBITS_TOOLKIT_FOR_FP8_MMA_TO_HALF
  if (T == Types::e4m3_to_half) MMA_TO_HALF("32", "e4m3.e4m3");
#endif
}

// One statement, so that the compiler cannot touch the sums while the instruction is in flight.
// After b's descriptor: add to the sums, negate neither operand, and for 16 bits transpose neither.
#define WGMMA_TEXT(k, types, registers, transposes)                                      \
  "wgmma.fence.sync.aligned;\n"                                                          \
  "wgmma.mma_async.sync.aligned.m64n8k" k "." types " " registers ", 1, 1, 1" transposes \
  ";\nwgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;"
#define WGMMA(k, types, transposes)                                             \
  asm volatile(WGMMA_TEXT(k, "f32." types, "{%0,%1,%2,%3}, %4, %5", transposes) \
               : FLOAT_SUMS                                                     \
               : "l"(a), "l"(b)                                                 \
               : "memory")
#define WGMMA_TO_HALF(k, types, transposes)                               \
  asm volatile(WGMMA_TEXT(k, "f16." types, "{%0,%1}, %2, %3", transposes) \
               : HALF_SUMS                                                \
               : "l"(a), "l"(b)                                           \
               : "memory")

template <Types T>
__device__ void wgmma(Fragments& f, const std::uint32_t* a_rows, const std::uint32_t* b_rows,
                      std::size_t row_words) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // Without swizzling, an operand consists of cores of 8 rows x 16 bytes. The descriptor says that
  // the next core along k lies 128 bytes on, and that of the next 8 rows 256.
  __shared__ alignas(128) std::uint32_t a_cores[kTileRows * kStepWords];
  __shared__ alignas(128) std::uint32_t b_cores[kTileColumns * kStepWords];
  const auto stage = [&](const std::uint32_t* rows, unsigned count, std::uint32_t* cores) {
    for (unsigned i = threadIdx.x; i < count * kStepWords; i += kThreads) {
      const unsigned row = i / kStepWords;
      const unsigned word = i % kStepWords;
      cores[row / 8 * 64 + word / 4 * 32 + row % 8 * 4 + word % 4] = rows[row * row_words + word];
    }
    const std::uint64_t address = __cvta_generic_to_shared(cores) & 0x3FFFF;
    return address / 16 | std::uint64_t{128 / 16} << 16 | std::uint64_t{256 / 16} << 32;
  };
  __syncthreads();
  const std::uint64_t a = stage(a_rows, kTileRows, a_cores);
  const std::uint64_t b = stage(b_rows, kTileColumns, b_cores);
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  if (T == Types::fp16) WGMMA("16", "f16.f16", ", 0, 0");
  if (T == Types::bf16) WGMMA("16", "bf16.bf16", ", 0, 0");
  if (T == Types::tf32) WGMMA("8", "tf32.tf32", "");
  if (T == Types::e4m3) WGMMA("32", "e4m3.e4m3", "");
  if (T == Types::e5m2) WGMMA("32", "e5m2.e5m2", "");
  if (T == Types::e4m3_e5m2) WGMMA("32", "e4m3.e5m2", "");
  if (T == Types::fp16_to_half) WGMMA_TO_HALF("16", "f16.f16", ", 0, 0");
  if (T == Types::e4m3_to_half) WGMMA_TO_HALF("32", "e4m3.e4m3", "");
#else
  __trap();
#endif
}

/// A block of four warps sums one tile, 16 rows to a warp.
template <Types T, Instruction I>
__global__ void chain(const std::uint32_t* a, const std::uint32_t* b, float* sums,
                      std::size_t row_words) {
  constexpr bool kHalf = T == Types::fp16_to_half || T == Types::e4m3_to_half;
  const unsigned group = threadIdx.x % 32 / 4;
  const unsigned word = threadIdx.x % 4;
  const unsigned row = threadIdx.x / 32 * 16 + group;
  a += blockIdx.x * kTileRows * row_words;
  b += blockIdx.x * kTileColumns * row_words;
  sums += (blockIdx.x * kTileRows + row) * kTileColumns + 2 * word;
  const auto place = [](int i) { return i / 2 * 8 * kTileColumns + i % 2; };

  Fragments f{};
  for (int i = 0; i < 4; ++i) {
    f.sums[i] = sums[place(i)];
    f.half_sums[i / 2] |= std::uint32_t{__half_as_ushort(__float2half(f.sums[i]))} << i % 2 * 16;
  }
  for (std::size_t k = 0; k < row_words; k += kStepWords) {
    if constexpr (I == Instruction::wgmma) {
      wgmma<T>(f, a + k, b + k, row_words);
    } else {
      for (int i = 0; i < 4; ++i) f.a[i] = a[(row + i % 2 * 8) * row_words + k + word + i / 2 * 4];
      for (int i = 0; i < 2; ++i) f.b[i] = b[group * row_words + k + word + i * 4];
      mma_sync<T>(f);
    }
  }
  for (int i = 0; i < 4; ++i) {
    const auto half = static_cast<std::uint16_t>(f.half_sums[i / 2] >> i % 2 * 16);
    sums[place(i)] = kHalf ? __half2float(__ushort_as_half(half)) : f.sums[i];
  }
}

template <Types T>
void run_chains(const TileProducts& products) {
  const auto kernel = products.instruction == Instruction::wgmma ? chain<T, Instruction::wgmma>
                                                                 : chain<T, Instruction::mma_sync>;
  kernel<<<products.a.shape[0], kThreads>>>(reinterpret_cast<const std::uint32_t*>(products.a.data),
                                            reinterpret_cast<const std::uint32_t*>(products.b.data),
                                            reinterpret_cast<float*>(products.sums.data),
                                            products.a.shape[2] * products.a.type.bytes / 4);
  finish_kernel();
}

}  // namespace

int compute_capability() {
  int device = 0;
  check(cudaGetDevice(&device));
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device));
  return 10 * properties.major + properties.minor;
}

void fill_with_bit_patterns(const MutableView& floats, std::uint32_t first) {
  fill<<<kBlocks, kThreads>>>(reinterpret_cast<std::uint32_t*>(floats.data), floats.size(), first);
  finish_kernel();
}

std::uint64_t count_unlike_cuda_fp8(const TensorView& floats, const TensorView& codes,
                                    const Format& format, bool saturate) {
  unsigned long long count = 0;
  unsigned long long* on_device = nullptr;
  check(cudaMalloc(&on_device, sizeof(count)));
  check(cudaMemset(on_device, 0, sizeof(count)));
  count_unlike<<<kBlocks, kThreads>>>(reinterpret_cast<const float*>(floats.data),
                                      reinterpret_cast<const std::uint8_t*>(codes.data),
                                      floats.size(), interpretation_of(format),
                                      saturate ? __NV_SATFINITE : __NV_NOSAT, on_device);
  finish_kernel();
  check(cudaMemcpy(&count, on_device, sizeof(count), cudaMemcpyDeviceToHost));
  check(cudaFree(on_device));
  return count;
}

int toolkit_version() { return TOOLKIT_VERSION; }

void decode_as_cuda_fp8(const Format& format, const MutableView& floats) {
  decode_all<<<1, 256>>>(reinterpret_cast<float*>(floats.data), interpretation_of(format));
  finish_kernel();
}

void run_on_tensor_cores(const TileProducts& products) {
  const auto are = [&](const Format& a, const Format& b, const Format& partials) {
    return products.a_format == a && products.b_format == b && products.partials == partials;
  };
  constexpr Format kFloat = Format::fp32();
  constexpr Format kHalf = Format::fp16();
  constexpr Format kE4m3 = Format::e4m3fn();
  constexpr Format kE5m2 = Format::e5m2();
  if (are(kHalf, kHalf, kFloat)) return run_chains<Types::fp16>(products);
  if (are(Format::bf16(), Format::bf16(), kFloat)) return run_chains<Types::bf16>(products);
  if (are(Format::tf32(), Format::tf32(), kFloat)) return run_chains<Types::tf32>(products);
  if (are(kE4m3, kE4m3, kFloat)) return run_chains<Types::e4m3>(products);
  if (are(kE5m2, kE5m2, kFloat)) return run_chains<Types::e5m2>(products);
  if (are(kE4m3, kE5m2, kFloat)) return run_chains<Types::e4m3_e5m2>(products);
  if (are(kHalf, kHalf, kHalf)) return run_chains<Types::fp16_to_half>(products);
  if (are(kE4m3, kE4m3, kHalf)) return run_chains<Types::e4m3_to_half>(products);
  throw Error("no kernel is compiled for these formats");
}

}  // namespace fewbits::test
