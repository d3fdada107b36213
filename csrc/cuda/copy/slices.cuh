// The copy engine's entry for a SlicePlan.
#pragma once

#include "plans/copy.h"
#include "plans/queue.h"

namespace ext::cuda {

// Copies each part into its slice of the whole if `to_whole`, and each slice into its part if not.
void copy_slices(const SlicePlan& plan, bool to_whole, Queue queue);

}  // namespace ext::cuda
