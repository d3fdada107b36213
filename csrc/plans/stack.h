// The kernels of stack.
#pragma once

#include <cstdint>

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
