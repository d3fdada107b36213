// Runs a plan with the CPU or the CUDA kernel, and copies data to and from the GPU. Only device.cpp
// includes a CUDA header.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include "plans/copy.h"
#include "plans/queue.h"

namespace ext {

#ifdef EXT_WITH_CUDA
inline constexpr bool kHasCuda = true;
#else
inline constexpr bool kHasCuda = false;
#endif

inline bool has_kernels(at::Device device) {
  return device.is_cpu() || (kHasCuda && device.is_cuda());
}

// These four are defined only if kHasCuda.
at::Tensor empty_on_gpu(at::IntArrayRef sizes, at::ScalarType dtype, at::Device device);
void with_current_stream(at::Device device, c10::function_ref<void(void* stream)> use);
void copy_from_gpu_and_sync(const char* op, at::Device device, void* dst, const void* src,
                            int64_t bytes);
// Fills a contiguous `dst` without synchronizing. The caller may change or free `src` at once.
void copy_to_gpu(const char* op, const at::Tensor& dst, const void* src);

// Enqueues a CUDA kernel on the current stream of `device`, which has passed check_has_kernel.
template <auto& kKernel, class... Args>
void enqueue(const char* op, at::Device device, const Args&... args) {
  if constexpr (kHasCuda) {
    with_current_stream(device, [&](void* stream) { kKernel(args..., cuda::Queue{op, stream}); });
  }
}

template <auto& kCpuKernel, auto& kCudaKernel, class Plan>
void run_kernel(const char* op, at::Device device, const Plan& plan) {
  device.is_cpu() ? kCpuKernel(plan) : enqueue<kCudaKernel>(op, device, plan);
}

// Copies bytes from the GPU to the host, and synchronizes. Use it only where an output's size
// depends on those bytes.
inline void read_back(const char* op, at::Device device, void* dst, const void* src,
                      int64_t bytes) {
  if constexpr (kHasCuda) copy_from_gpu_and_sync(op, device, dst, src, bytes);
}

}  // namespace ext
