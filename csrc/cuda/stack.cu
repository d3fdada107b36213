// stack copies each input into its slice of the output. copy/slices.cu has the algorithm.
#include "cuda/copy/slices.cuh"
#include "plans/stack.h"

namespace ext::cuda {

void stack(const SlicePlan& plan, Queue queue) {
  copy_slices(plan, /*to_whole=*/true, queue);
}

}  // namespace ext::cuda
