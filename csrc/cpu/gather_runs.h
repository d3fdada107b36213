// The fast path of array_gather and array_scatter. For a short run of bytes, the general segment
// copy would spend more time on each index than on moving the data. See gather_runs.cpp.
#pragma once

#include "common/box.h"
#include "plans/gather.h"

namespace ext::cpu {

// Whether copy_by_runs is faster than the segment copy. `item` is the plan's item after fold_into.
bool suits_run_loops(const GatherPlan& plan, const Box& item);

// Returns false if a gather met an index outside the array.
bool copy_by_runs(const GatherPlan& plan, const Box& item);

}  // namespace ext::cpu
