// Finds the rows of all the packed positions that a block writes, without a search for each.
//
// The block searches the offsets once, for the rows of its first and last position. It then counts,
// for each position, the rows between those two that end right after it. The prefix sums of the
// counts number the rows. For the offsets 0, 2, 2, 5:
//
//     position   0 1 2 3 4
//     count      0 2 0 0 .     rows 0 and 1 end after position 1
//     row        0 0 2 2 2
#pragma once

#include "cuda/integers.cuh"
#include "cuda/scan.cuh"
#include "cuda/search.cuh"
#include "plans/padding.h"

namespace ext::cuda {

class BlockRows {
 public:
  // For the positions [first, last], of which there are at most kBlockItems. Every thread of the
  // block must construct one, with the same arguments, and only once.
  __device__ __forceinline__ BlockRows(const PackedRows& rows, int64_t first, int64_t last) {
    const Integers ends{rows.offsets.data + rows.offsets.stride, rows.offsets.stride,
                        rows.offsets.is_int32};
    const auto read = [&](const auto& at, auto& values) { load_integers(ends, at, values); };
    const IndexRange ending = search_as_block(read, rows.count, first, last);
    is_exact_ = ending.end - ending.begin <= kMostRowsToCount;
    uint64_t ended[kItems] = {};
    if (is_exact_ && ending.begin < ending.end) count_rows(ends, ending, first, last, ended);
#pragma unroll
    for (int k = 0; k < kItems; ++k)
      row_of(first + threadIdx.x * kItems + k) = ending.begin + ended[k];
    __syncthreads();
  }

  // Whether guess() is what PackedRows::find gives, provided that the offsets are valid.
  __device__ __forceinline__ bool is_exact() const { return is_exact_; }

  // A hint for PackedRows::find. It is in [0, rows.count], whatever the offsets hold.
  __device__ __forceinline__ int64_t guess(int64_t position) const { return row_of(position); }

 private:
  // A block that spans more rows has mostly empty ones. Reading them all would take longer than a
  // binary search for each position.
  static constexpr int kMostRowsToCount = 16 * kBlockItems;

  __device__ __forceinline__ static int64_t& row_of(uint64_t position) {
    __shared__ int64_t rows[kBlockItems];
    return rows[position % kBlockItems];
  }

  // For each of this thread's kItems adjacent positions, sets `ended` to how many of the rows in
  // `ending` lie wholly before it.
  __device__ __forceinline__ static void count_rows(const Integers& ends, IndexRange ending,
                                                    int64_t first, int64_t last,
                                                    uint64_t (&ended)[kItems]) {
    __shared__ uint32_t counts[kBlockItems];
    uint32_t* const own = counts + threadIdx.x * kItems;
#pragma unroll
    for (int k = 0; k < kItems; ++k) own[k] = 0;
    __syncthreads();
#pragma unroll 1
    for (int64_t row = ending.begin + threadIdx.x; row < ending.end; row += kBlockItems) {
      int64_t at[kItems], end[kItems];
#pragma unroll
      for (int k = 0; k < kItems; ++k) at[k] = lesser(row + k * kThreads, ending.end - 1);
      load_integers(ends, at, end);
#pragma unroll
      for (int k = 0; k < kItems; ++k) {
        // Only an invalid offset can lie outside the block's positions.
        const bool is_inside = first < end[k] && end[k] <= last;
        if (row + k * kThreads < ending.end && is_inside) {
          atomicAdd(&counts[end[k] - 1 - first], 1u);
        }
      }
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kItems; ++k) ended[k] = own[k];
    scan_block(ended);
  }

  bool is_exact_;
};

}  // namespace ext::cuda
