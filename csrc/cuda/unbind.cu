// unbind_copy copies each slice of the input into an output. copy/slices.cu has the algorithm.
#include "cuda/copy/slices.cuh"
#include "plans/unbind.h"

namespace ext::cuda {

void unbind_copy(const SlicePlan& plan, Queue queue) {
  copy_slices(plan, /*to_whole=*/false, queue);
}

}  // namespace ext::cuda
