// The kernels of unbind_copy, which copy a SlicePlan's whole into its parts. unbind only makes
// views.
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
