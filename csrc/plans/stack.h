// The kernels of stack, which copy the inputs (a SlicePlan's parts) into the output (its whole).
#pragma once

#include "plans/copy.h"
#include "plans/queue.h"

namespace ext {

namespace cpu {
void stack(const SlicePlan& plan);
}  // namespace cpu

namespace cuda {
void stack(const SlicePlan& plan, Queue queue);
}  // namespace cuda

}  // namespace ext
