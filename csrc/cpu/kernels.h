// The CPU kernels. Each splits its plan among torch's threads and runs the loops of isa.h.
#pragma once

#include "common/plans.h"

namespace ext::cpu {

void stack(const SlicePlan& plan);
void unbind_copy(const SlicePlan& plan);
void range(const RangePlan& plan);

// Writes the offsets and returns the total, which a bad row makes impossible.
uint64_t scan_ranges(const RangesPlan& plan);
void fill_ranges(const RangesPlan& plan);

// False if an id is outside [0, id_count); the output is then of no use.
bool shard(const ShardPlan& plan);

// An index outside the array skips the write, and reads zeros.
void array_write(const SlotPlan& plan);
void array_read(const SlotPlan& plan);

}  // namespace ext::cpu
