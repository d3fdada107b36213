// What every CUDA launcher takes beside its plan. A launcher only enqueues work, and its kernel
// asserts what the host could not check.
#pragma once

#include <cstdint>

namespace ext::cuda {

// Where a call's work goes. The stream's device is current.
struct Queue {
  const char* op;  // starts the message of a failed launch
  void* stream;    // a cudaStream_t
};

// Sends host bytes as kernel arguments, so a captured graph keeps them.
void upload(char* dst, const char* src, int64_t bytes, Queue queue);

// Whether an asynchronous copy from pinned memory should take the place of upload.
bool prefers_pinned_copy(int64_t bytes, Queue queue);

}  // namespace ext::cuda
