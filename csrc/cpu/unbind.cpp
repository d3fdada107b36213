// unbind_copy is the copy engine's copy from a whole to parts. copy/strategy.h has the algorithm.
#include "plans/unbind.h"

#include "cpu/copy/slices.h"

namespace ext::cpu {

void unbind_copy(const SlicePlan& plan) {
  copy_slices(plan, /*to_whole=*/false);
}

}  // namespace ext::cpu
