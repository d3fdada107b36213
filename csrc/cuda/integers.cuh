// Loads from an int32 or int64 vector, such as an index or offsets.
#pragma once

#include "cuda/copy/vector.cuh"
#include "plans/segments.h"

namespace ext::cuda {

// Sets values[k] to vector[positions[k]]. With the branch on the dtype outside the loop, the loads
// are in flight together.
template <int kCount>
__device__ __forceinline__ void load_integers(const Integers& vector,
                                              const int64_t (&positions)[kCount],
                                              int64_t (&values)[kCount]) {
  const auto load_as = [&](auto type) {
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      values[k] = load<decltype(type)>(vector.data + positions[k] * vector.stride);
    }
  };
  vector.is_int32 ? load_as(int32_t{}) : load_as(int64_t{});
}

}  // namespace ext::cuda
