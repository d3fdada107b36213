// Sends a little host data to the device as kernel arguments.
#include <cstring>

#include "cuda/launch.cuh"

namespace ext::cuda {
namespace {

// The bytes of one launch: enough for 500 indices, and within the 4 KiB of arguments that launch
// fastest.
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

// A pinned copy replaces several launches, which could fill the driver's queue and block the host.
// Not during capture: a graph keeps only the pinned address, and a replay would read stale memory.
bool prefers_pinned_copy(int64_t bytes, Queue queue) {
  if (bytes <= Parcel::kBytes) return false;
  cudaStreamCaptureStatus status;
  // After an error, upload's launch fails too, and names the operator.
  return cudaStreamIsCapturing(static_cast<cudaStream_t>(queue.stream), &status) == cudaSuccess &&
         status == cudaStreamCaptureStatusNone;
}

}  // namespace ext::cuda
