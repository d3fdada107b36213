// Stands in for CUDA's header, so that the real kernels and launchers build with g++.
//
// Blocks run one after another, and the threads of a block take turns between barriers.
#pragma once

#include <algorithm>
#include <any>
#include <cassert>
#include <cstdint>
#include <functional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__ inline
#define __shared__ static
#define __builtin_assume(condition) void(condition)
// Only load<T> and store<T> in vector.cuh ask this, so it counts their accesses by width.
#define __isGlobal(address) shim::count_access(sizeof(T))
#define __assert_fail(text, ...) shim::assertions.push_back(text)

struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};

// UBSan checks that every access through these types has the alignment that a GPU requires.
struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

enum cudaError_t {
  cudaSuccess,
  cudaErrorNotSupported,
  cudaErrorInvalidConfiguration,
  cudaErrorNoKernelImageForDevice
};
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
using cudaStream_t = struct CUstream_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

inline dim3 threadIdx, blockIdx, gridDim;

namespace shim {

struct Launch {
  const void* kernel;
  cudaStream_t stream;
  std::any first_argument;  // for a copy, its Tiling or its Walk
};

inline cudaStream_t capturing_stream;
inline std::vector<Launch> launches;
inline std::vector<std::string> assertions;

// Accesses to global memory: by their bytes, and by the threads of the current block.
inline int64_t accesses[17], accesses_of_thread[1024], most_accesses_of_a_thread;

inline bool count_access(int bytes) {
  ++accesses[bytes];
  most_accesses_of_a_thread =
      std::max(most_accesses_of_a_thread, ++accesses_of_thread[threadIdx.x]);
  return true;
}

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);

}  // namespace shim

void __syncthreads();
int __syncthreads_count(bool predicate);

// Here every thread of the block must make this call. On a GPU, only those of the warp must.
uint64_t __shfl_up_sync(unsigned mask, uint64_t value, int distance);

inline void __threadfence_system() {}

inline unsigned atomicExch(unsigned* address, unsigned value) {
  return std::exchange(*address, value);
}

template <class T>
T atomicCAS(T* address, T expected, T value) {
  return std::exchange(*address, *address == expected ? value : *address);
}

template <class T>
T atomicMax(T* address, T value) {
  return std::exchange(*address, *address < value ? value : *address);
}

inline unsigned atomicMin(unsigned* address, unsigned value) {
  return std::exchange(*address, value < *address ? value : *address);
}

inline unsigned atomicAdd(unsigned* address, unsigned value) {
  return std::exchange(*address, *address + value);
}

inline unsigned atomicOr(unsigned* address, unsigned value) {
  return std::exchange(*address, *address | value);
}

inline int __ffs(unsigned bits) {
  return __builtin_ffs(bits);
}

inline uint32_t __umulhi(uint32_t a, uint32_t b) {
  return uint64_t{a} * b >> 32;
}

inline uint64_t __umul64hi(uint64_t a, uint64_t b) {
  return __uint128_t{a} * b >> 64;
}

inline cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status = stream == shim::capturing_stream ? cudaStreamCaptureStatusActive
                                             : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

inline cudaError_t cudaGetLastError() {
  return cudaSuccess;
}

inline const char* cudaGetErrorString(cudaError_t) {
  return "invalid configuration";
}

template <class... Params, class... Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Params...),
                               const Args&... args) {
  static_assert((sizeof(Params) + ...) <= 32764, "CUDA's limit on kernel arguments");
  if (config->gridDim.x == 0 || config->blockDim.x > 1024) return cudaErrorInvalidConfiguration;
  shim::launches.push_back(
      {reinterpret_cast<const void*>(kernel), config->stream, std::get<0>(std::tie(args...))});
  shim::run_grid(config->gridDim.x, config->blockDim.x, [&] { kernel(args...); });
  return cudaSuccess;
}
