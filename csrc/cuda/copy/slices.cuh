// Copies between one tensor and a list of tensors, for stack, unbind_copy and cat.
#pragma once

#include "plans/copy.h"
#include "plans/queue.h"

namespace ext::cuda {

// If `to_whole`, copies each part into its slice of the whole. Otherwise copies each slice into its
// part.
void copy_slices(const SlicePlan& plan, bool to_whole, Queue queue);

}  // namespace ext::cuda
