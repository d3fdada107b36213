// The kernels of unbind_copy, which copy the input (a SlicePlan's whole) into the outputs (its
// parts). unbind itself returns views, and needs no kernel.
#pragma once

#include "plans/copy.h"
#include "plans/queue.h"

namespace ext {

namespace cpu {
void unbind_copy(const SlicePlan& plan);
}  // namespace cpu

namespace cuda {
void unbind_copy(const SlicePlan& plan, Queue queue);
}  // namespace cuda

}  // namespace ext
