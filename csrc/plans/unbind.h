// The kernels of unbind_copy. unbind makes views, and needs none.
#pragma once

#include <cstdint>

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
