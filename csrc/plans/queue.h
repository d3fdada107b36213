// What every CUDA kernel takes beside its plan. A kernel only enqueues work, and asserts what the
// host could not check.
#pragma once

#include <cstdint>

#include "common/portable.h"

namespace ext {

namespace cuda {
// Where a call's work goes. The stream's device is current.
struct Queue {
  const char* op;  // starts the message of a failed launch
  void* stream;    // a cudaStream_t
};

// Sends host bytes as kernel arguments, so a captured graph keeps them.
void upload(char* dst, const char* src, int64_t bytes, Queue queue);

// Whether an asynchronous copy from pinned memory should take the place of upload.
bool prefers_pinned_copy(int64_t bytes, Queue queue);
}  // namespace cuda

}  // namespace ext
