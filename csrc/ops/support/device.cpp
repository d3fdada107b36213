#ifdef EXT_WITH_CUDA

#include "ops/support/device.h"

#include <ATen/EmptyTensor.h>
#include <ATen/cuda/EmptyTensor.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <cstring>

namespace ext {

at::Tensor empty_on_gpu(at::IntArrayRef sizes, at::ScalarType dtype, at::Device device) {
  return at::detail::empty_cuda(sizes, dtype, device, std::nullopt);
}

void with_current_stream(at::Device device, c10::function_ref<void(void*)> use) {
  const c10::cuda::CUDAGuard guard(device);
  use(c10::cuda::getCurrentCUDAStream(device.index()).stream());
}

void copy_from_gpu_and_sync(const char* op, at::Device device, void* dst, const void* src,
                            int64_t bytes) {
  const c10::cuda::CUDAGuard guard(device);
  TORCH_CHECK(
      c10::cuda::currentStreamCaptureStatusMayInitCtx() == c10::cuda::CaptureStatus::None, op,
      ": the output's size depends on GPU data, so the call cannot be captured in a CUDA graph");
  // A copy into pageable memory would hold a driver lock until it ends, which blocks other threads.
  const at::Tensor pinned = at::detail::empty_cpu({bytes}, at::kByte, /*pin_memory=*/true);
  c10::cuda::memcpy_and_sync(pinned.mutable_data_ptr(), src, bytes, cudaMemcpyDeviceToHost,
                             c10::cuda::getCurrentCUDAStream(device.index()));
  std::memcpy(dst, pinned.const_data_ptr(), bytes);
}

void copy_to_gpu(const char* op, const at::Tensor& dst, const void* src) {
  with_current_stream(dst.device(), [&](void* stream) {
    const cuda::Queue queue{op, stream};
    if (!cuda::prefers_pinned_copy(dst.nbytes(), queue)) {
      return cuda::upload(static_cast<char*>(dst.mutable_data_ptr()), static_cast<const char*>(src),
                          dst.nbytes(), queue);
    }
    // The GPU reads the data after this call returns, so it gets a private copy, even if `src` is
    // pinned. copy_ tells torch's pinned allocator not to reuse the block until the stream has read
    // it.
    const at::Tensor pinned =
        at::detail::empty_cpu(dst.sizes(), dst.scalar_type(), /*pin_memory=*/true);
    std::memcpy(pinned.mutable_data_ptr(), src, dst.nbytes());
    dst.copy_(pinned, /*non_blocking=*/true);
  });
}

}  // namespace ext

#endif
