// The argument that every CUDA launcher takes beside its plan. A launcher only enqueues work and
// never synchronizes. Its kernel checks, with device-side asserts, the values that the host cannot
// see.
#pragma once

#include <cstdint>

namespace ext::cuda {

// The stream on which a call runs. The stream's device must be the current device.
struct Queue {
  const char* op;  // the operator's name, for the error message if a launch fails
  void* stream;    // a cudaStream_t
};

// Copies host memory to the device by passing it as kernel arguments, so that a captured CUDA graph
// holds the bytes themselves.
void upload(char* dst, const char* src, int64_t bytes, Queue queue);

// Whether the caller should make an asynchronous copy from pinned memory instead of calling upload.
bool prefers_pinned_copy(int64_t bytes, Queue queue);

}  // namespace ext::cuda
