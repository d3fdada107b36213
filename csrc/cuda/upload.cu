// Sends a little host data to the device as kernel arguments.
#include <cstring>

#include "cuda/launch.cuh"

namespace ext::cuda {
namespace {

// Enough for 500 indices in one launch, and within the 4 KiB that launch quickest.
struct Parcel {
  static constexpr int kBytes = 4000;
  char bytes[kBytes];
};

__global__ void __launch_bounds__(kThreads)
    unpack(const __grid_constant__ Parcel parcel, char* dst, int count) {
  const int byte = blockIdx.x * kThreads + threadIdx.x;
  if (byte < count) dst[byte] = parcel.bytes[byte];
}

}  // namespace

void upload(char* dst, const char* src, int64_t bytes, Queue queue) {
  Parcel parcel;
  for (int64_t sent = 0; sent < bytes; sent += Parcel::kBytes) {
    const int count = static_cast<int>(lesser<int64_t>(Parcel::kBytes, bytes - sent));
    std::memcpy(parcel.bytes, src + sent, count);
    launch(queue, unpack, divide_up(count, kThreads), parcel, dst + sent, count);
  }
}

// Many launches fill the driver's queue, and then the host waits. But a graph would capture only
// the address of pinned memory, and read whatever lies there when it is replayed.
bool prefers_pinned_copy(int64_t bytes, Queue queue) {
  if (bytes <= Parcel::kBytes) return false;
  cudaStreamCaptureStatus status;
  // After an error, upload's launch fails too, and names the operator.
  return cudaStreamIsCapturing(static_cast<cudaStream_t>(queue.stream), &status) == cudaSuccess &&
         status == cudaStreamCaptureStatusNone;
}

}  // namespace ext::cuda
