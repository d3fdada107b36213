// Prefix sums within a block. Each thread adds up its own values, each warp scans those sums with
// shuffles, and the warps exchange their totals through shared memory.
#pragma once

#include "cuda/launch.cuh"

namespace ext::cuda {

inline constexpr int kWarp = 32;

// Replaces the block's values by their exclusive prefix sums, and returns their total. Thread t
// holds the kItems values that start at t * kItems. Every thread of the block must call this
// function.
__device__ __forceinline__ uint64_t scan_block(uint64_t (&lengths)[kItems]) {
  __shared__ uint64_t warp_totals[kThreads / kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  uint64_t own = 0;
#pragma unroll
  for (int k = 0; k < kItems; ++k) own += lengths[k];
  uint64_t sum = own;
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const uint64_t earlier = __shfl_up_sync(0xFFFFFFFF, sum, distance);
    if (lane >= distance) sum += earlier;
  }
  if (lane == kWarp - 1) warp_totals[warp] = sum;
  __syncthreads();

  uint64_t total = 0;
#pragma unroll
  for (int other = kThreads / kWarp - 1; other >= 0; --other) {
    total += warp_totals[other];
    if (other < warp) sum += warp_totals[other];
  }
#pragma unroll
  for (int k = kItems - 1; k >= 0; --k) lengths[k] = sum -= lengths[k];
  __syncthreads();  // the next scan overwrites the totals
  return total;
}

}  // namespace ext::cuda
