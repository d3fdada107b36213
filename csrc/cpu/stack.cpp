// stack is the copy engine's copy from parts to a whole. copy/strategy.h describes the algorithm.
#include "plans/stack.h"

#include "cpu/copy/slices.h"

namespace ext::cpu {

void stack(const SlicePlan& plan) {
  copy_slices(plan, /*to_whole=*/true);
}

}  // namespace ext::cpu
