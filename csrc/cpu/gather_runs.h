// Loops of their own for gathers and scatters of plain runs. For a short run, the segment copy's
// work for a place would cost more than the bytes that it moves.
#pragma once

#include "common/box.h"
#include "plans/gather.h"

namespace ext::cpu {

// `item` is the plan's item, folded.
bool suits_run_loops(const GatherPlan& plan, const Box& item);

// Returns false if a gather met an index outside the array.
bool copy_by_runs(const GatherPlan& plan, const Box& item);

}  // namespace ext::cpu
