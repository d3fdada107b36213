// Splits work among torch's intra-op threads.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

#include "common/export.h"

namespace ext::cpu {

// The least work, in bytes written, that is worth waking a thread for.
inline constexpr int64_t kBytesPerThread = 96 << 10;

using RangeTask = c10::function_ref<void(int64_t begin, int64_t end)>;

// Turns off the serial fallback, so that tests exercise the threads even on a busy machine.
EXT_EXPORT void set_always_parallel(bool always);

// The parallel case of parallel_ranges. It falls back to the calling thread while other processes
// keep the cores busy.
void split_among_threads(int64_t count, int64_t item_bytes, RangeTask task);

// Covers [0, count) with calls of task(begin, end). An item costs as much as writing `item_bytes`.
template <class Task>
void parallel_ranges(int64_t count, int64_t item_bytes, const Task& task) {
  if (count * item_bytes < 2 * kBytesPerThread) return task(int64_t{0}, count);
  split_among_threads(count, item_bytes, task);
}

}  // namespace ext::cpu
