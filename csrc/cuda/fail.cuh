// Device-side asserts whose message includes the offending value. assert() takes only a fixed text,
// so the first thread to fail formats the message into a global buffer, and calls __assert_fail.
#pragma once

#include <cuda_runtime.h>

#include <cassert>
#include <cstdint>

namespace ext::cuda {
namespace {

// The host reads the text after the kernel has stopped, so it cannot be on a thread's stack.
__device__ char failure_text[256];
__device__ unsigned has_failed;

__device__ inline char* append_number(char* text, int64_t number) {
  uint64_t magnitude = number;
  if (number < 0) {
    *text++ = '-';
    magnitude = -magnitude;
  }
  uint64_t place = 1;
  while (magnitude / place >= 10) place *= 10;
  for (; place > 0; place /= 10) *text++ = static_cast<char>('0' + magnitude / place % 10);
  return text;
}

// Asserts with the message `pattern`, in which $0, $1 and $2 stand for the three numbers. Only the
// first thread to fail asserts. In the other threads the call returns, so the caller must still
// skip the invalid access.
__device__ __noinline__ void fail(const char* pattern, int64_t first, int64_t second,
                                  int64_t third) {
  if (atomicExch(&has_failed, 1u) != 0) return;
  char* text = failure_text;
  for (; *pattern != 0; ++pattern) {
    if (*pattern != '$') {
      *text++ = *pattern;
    } else {
      const char which = *++pattern;
      text = append_number(text, which == '0' ? first : (which == '1' ? second : third));
    }
  }
  *text = 0;
  __threadfence_system();
  __assert_fail(failure_text, "torch_ext", 0, "kernel");
  has_failed = 0;  // reached only in tests on the host, where __assert_fail returns
}

}  // namespace
}  // namespace ext::cuda
