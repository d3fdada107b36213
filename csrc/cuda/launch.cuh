// Launches a kernel, with the block size that all kernels share.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>
#include <string>

#include "common/portable.h"
#include "plans/queue.h"

namespace ext::cuda {

inline constexpr int kThreads = 256;

// How many work items each thread handles. Their loads are in flight together, so more items hide
// more latency, but they need more registers, which leaves fewer threads resident.
inline constexpr int kItems = 4;

inline constexpr int kBlockItems = kThreads * kItems;

// This thread's number among all threads of the launch.
__device__ __forceinline__ int64_t thread_number() {
  return int64_t{blockIdx.x} * kThreads + threadIdx.x;
}

inline const char* advice_for(cudaError_t error) {
  if (error == cudaErrorNotSupported) return "; this call needs NVIDIA's driver 530 or later";
  if (error == cudaErrorNoKernelImageForDevice) {
    return "; add this GPU's architecture to TORCH_CUDA_ARCH_LIST";
  }
  return "";
}

// Arguments are passed by value, so a captured CUDA graph holds no pointer into host memory.
template <class... Params, class... Args>
void launch(Queue queue, void (*kernel)(Params...), int64_t blocks, const Args&... args) {
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(kThreads);
  config.stream = static_cast<cudaStream_t>(queue.stream);
  const cudaError_t error = blocks > INT32_MAX ? cudaErrorInvalidConfiguration
                                               : cudaLaunchKernelEx(&config, kernel, args...);
  if (error == cudaSuccess) return;
  cudaGetLastError();  // clears the error, which the next operator would report as its own
  throw std::runtime_error(std::string(queue.op) + ": CUDA error: " + cudaGetErrorString(error) +
                           advice_for(error));
}

}  // namespace ext::cuda
