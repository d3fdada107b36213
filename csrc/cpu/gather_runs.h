// Gathers and scatters of short runs, for which a call of the segment copy would cost more than
// the bytes that it moves.
#pragma once

#include "common/box.h"
#include "plans/gather.h"

namespace ext::cpu {

// `item` is the plan's item, folded.
bool has_short_runs(const GatherPlan& plan, const Box& item);

// Returns false if a gather met an index outside the array.
bool copy_short_runs(const GatherPlan& plan, const Box& item);

}  // namespace ext::cpu
