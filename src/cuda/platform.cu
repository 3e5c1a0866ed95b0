#include <cuda_runtime.h>

#include <algorithm>
#include <string>

#include "cuda/platform.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::gpu {
namespace {

constexpr unsigned kBlockThreads = 256;
constexpr std::uint64_t kMostBlocks = 1 << 16;

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // It is reported here, so the caller's own checks should not find it again.
  throw Error(std::string("CUDA could not ") + action + ": " + cudaGetErrorString(status));
}

// Without __grid_constant__, each thread would copy the body in order to take its address.
template <class Body>
__global__ void run_body(const __grid_constant__ Body body, std::uint64_t items) {
  run_thread(body, items, std::uint64_t{blockIdx.x} * blockDim.x + threadIdx.x,
             std::uint64_t{gridDim.x} * blockDim.x);
}

template <class Body>
void launch_body(Stream stream, std::uint64_t items, Body body) {
  const auto blocks = static_cast<unsigned>(std::min(ceil_div(items, kBlockThreads), kMostBlocks));
  void* arguments[] = {&body, &items};
  check(cudaLaunchKernel(run_body<Body>, blocks, kBlockThreads, arguments, 0, stream),
        "launch a kernel");
}

}  // namespace

void use_device(int device) { check(cudaSetDevice(device), "select the GPU"); }

bool is_device_memory(const void* address) {
  int device = 0;
  check(cudaGetDevice(&device), "find the current GPU");
  cudaPointerAttributes memory{};
  check(cudaPointerGetAttributes(&memory, address), "look up an address");
  return memory.type == cudaMemoryTypeManaged ||
         (memory.type == cudaMemoryTypeDevice && memory.device == device);
}

std::shared_ptr<void> allocate_bytes(Stream stream, std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMallocAsync(&memory, bytes, stream), "allocate memory");
  // A deleter cannot throw. Its failure stays behind as CUDA's last error.
  return {memory, [stream](void* used) { cudaFreeAsync(used, stream); }};
}

void set_to_zero(Stream stream, void* device, std::size_t bytes) {
  check(cudaMemsetAsync(device, 0, bytes, stream), "clear memory");
}

void copy_to_device(Stream stream, void* device, const void* host, std::size_t bytes) {
  check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyDefault, stream), "copy to the GPU");
  check(cudaStreamSynchronize(stream), "finish the stream's work");
}

void copy_to_host(Stream stream, void* host, const void* device, std::size_t bytes) {
  check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDefault, stream), "copy from the GPU");
  check(cudaStreamSynchronize(stream), "finish the stream's work");
}

void launch(Stream stream, std::uint64_t items, const Kernel& kernel) {
  if (items == 0) return;
  std::visit([&](const auto& body) { launch_body(stream, items, body); }, kernel);
}

}  // namespace fewbits::detail::gpu
