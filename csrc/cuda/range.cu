// range. Each element is computed from its index alone, as start + index * step, so threads need
// not communicate. A thread computes 16 bytes of neighbouring elements at a time, and stores them
// as one vector. A partial vector at the end is stored element by element.
//
// The host needs the bounds to size the output. copy_bounds gathers those that are on the GPU into
// one buffer, so that they take a single transfer.
#include "common/range_element.h"
#include "cuda/copy/vector.cuh"
#include "cuda/launch.cuh"
#include "plans/range.h"

namespace ext::cuda {
namespace {

template <class Out, bool kIntegral>
__global__ void __launch_bounds__(kThreads) fill_range(const __grid_constant__ RangePlan plan) {
  constexpr int kLanes = Vector<Out>::kLanes;
  Out* const out = static_cast<Out*>(plan.out);
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    const int64_t first = (int64_t{blockIdx.x} * kBlockItems + k * kThreads + threadIdx.x) * kLanes;
    const auto element = [&](int i) {
      if constexpr (kIntegral) {
        return cast_element<Out>(integer_element(plan.integer_start, plan.integer_step, first + i));
      } else {
        // Converts `first`, not `first + i`, so that a vector needs only one conversion from int64
        // to double, which is expected to cost more than an addition.
        const double index = static_cast<double>(first) + i;
        return cast_element<Out>(float_element(plan.float_start, plan.float_step, index));
      }
    };
    if (first + kLanes > plan.length) {
#pragma unroll 1
      for (int i = 0; first + i < plan.length; ++i) store(out + first + i, element(i));
      return;
    }
    Vector<Out> vector;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) vector.lanes[i] = element(i);
    store(out + first, vector);
  }
}

__global__ void __launch_bounds__(kThreads)
    copy_bounds(const __grid_constant__ ScatteredBounds bounds, char* packed) {
  const int bound = threadIdx.x / bounds.kBoundBytes, byte = threadIdx.x % bounds.kBoundBytes;
  if (bound >= bounds.kCount) return;
  packed[threadIdx.x] = byte < bounds.widths[bound] ? bounds.addresses[bound][byte] : char{0};
}

}  // namespace

void range(const RangePlan& plan, Queue queue) {
  visit_range_type(plan.type, [&](auto type) {
    using Out = decltype(type);
    launch(queue, plan.integral ? fill_range<Out, true> : fill_range<Out, false>,
           divide_up(plan.length, kBlockItems * Vector<Out>::kLanes), plan);
  });
}

void pack_bounds(const ScatteredBounds& bounds, char* packed, Queue queue) {
  launch(queue, copy_bounds, 1, bounds, packed);
}

}  // namespace ext::cuda
