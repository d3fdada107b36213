// The fast path of array_gather and array_scatter. For a short run of bytes, the general segment
// copy would spend more time on each index than on moving the data. See gather_runs.cpp.
#pragma once

#include "common/box.h"
#include "plans/gather.h"

namespace ext::cpu {

// `item` is the plan's item after fold_into. Returns false if a gather met an index outside the
// array.
bool copy_by_runs(const GatherPlan& plan, const Box& item);

}  // namespace ext::cpu
