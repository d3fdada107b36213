// Stacks transposed parts with one transposition, where tiles would take one for each part.
#pragma once

#include "plans/copy.h"

namespace ext::cpu {

// Applies if the parts share a layout whose adjacent elements lie along a dim before the stacked
// one. Otherwise returns false, having written nothing.
bool try_stack_crossed(const SlicePlan& plan);

}  // namespace ext::cpu
