// Copies a small amount of host data, such as an index, to the device. The bytes are passed by
// value as a kernel's argument, and each thread stores one of them. Unlike cudaMemcpyAsync, this
// leaves no host address in a captured CUDA graph.
#include <cstring>

#include "cuda/launch.cuh"

namespace ext::cuda {
namespace {

// The bytes that one launch carries: enough for 500 int64 indices, while keeping the kernel's
// arguments within 4 KiB. A larger launch is expected to cost more.
struct Payload {
  static constexpr int kBytes = 4000;
  char bytes[kBytes];
};

__global__ void __launch_bounds__(kThreads)
    unpack(const __grid_constant__ Payload payload, char* dst, int count) {
  const int byte = blockIdx.x * kThreads + threadIdx.x;
  if (byte < count) dst[byte] = payload.bytes[byte];
}

}  // namespace

void upload(char* dst, const char* src, int64_t bytes, Queue queue) {
  Payload payload;
  for (int64_t sent = 0; sent < bytes; sent += Payload::kBytes) {
    const int count = static_cast<int>(lesser<int64_t>(Payload::kBytes, bytes - sent));
    std::memcpy(payload.bytes, src + sent, count);
    launch(queue, unpack, divide_up(count, kThreads), payload, dst + sent, count);
  }
}

// Data that needs several launches is better copied from pinned memory, because many launches could
// fill the driver's queue and block the host. That is unsafe during graph capture: the graph would
// keep only the pinned address, and a replay would read stale memory.
bool prefers_pinned_copy(int64_t bytes, Queue queue) {
  if (bytes <= Payload::kBytes) return false;
  cudaStreamCaptureStatus status;
  // If this query fails, the caller uses upload, whose launch then fails too and names the
  // operator.
  return cudaStreamIsCapturing(static_cast<cudaStream_t>(queue.stream), &status) == cudaSuccess &&
         status == cudaStreamCaptureStatusNone;
}

}  // namespace ext::cuda
