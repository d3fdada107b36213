// Searches of sorted values: by one thread in a short table, and by a whole block in a long one.
#pragma once

#include "cuda/launch.cuh"

namespace ext::cuda {

// Of `count` consecutive intervals, of which interval i ends at end_of(i), returns the first that
// ends after `position`, or the last if none does. All threads take the same number of steps.
template <class EndOf, class Position>
__device__ __forceinline__ int find_in_table(const EndOf& end_of, int count, Position position) {
  int first = 0;
#pragma unroll 1
  for (; count > 1; count -= count / 2) {
    if (end_of(first + count / 2 - 1) <= position) first += count / 2;
  }
  return first;
}

// The indices [begin, end).
struct IndexRange {
  int64_t begin, end;
};

// Returns which of `count` ascending values lie in (above, up_to]. If they do not ascend, both
// bounds are still in [0, count]. read(indices, values) must load the values at two indices. Every
// thread of the block must call this function with the same arguments.
//
// Each step tests one value for each thread, so a million values take three dependent loads, where
// a binary search takes twenty.
template <class Read>
__device__ __forceinline__ IndexRange search_as_block(const Read& read, int64_t count,
                                                      int64_t above, int64_t up_to) {
  if (count == 0) return {0, 0};
  int64_t step = 1;
  while (step <= (count - 1) / kThreads) step *= kThreads;
  IndexRange found = {0, 0};
#pragma unroll 1
  for (; step > 0; step /= kThreads) {
    const int64_t ahead = (threadIdx.x + 1) * step - 1;
    const int64_t low = found.begin + ahead, high = found.end + ahead;
    const int64_t indices[] = {lesser(low, count - 1), lesser(high, count - 1)};
    int64_t values[2];
    read(indices, values);
    found.begin += step * __syncthreads_count(low < count && values[0] <= above);
    found.end += step * __syncthreads_count(high < count && values[1] <= up_to);
  }
  return found;
}

}  // namespace ext::cuda
