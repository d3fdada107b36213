// The copy engine's entry for a SlicePlan. strategy.h sketches the algorithm.
#pragma once

#include "plans/copy.h"

namespace ext::cpu {

// Copies each part into its slice of the whole if `to_whole`, and each slice into its part if not.
void copy_slices(const SlicePlan& plan, bool to_whole);

}  // namespace ext::cpu
