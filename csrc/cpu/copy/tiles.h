// Copies a SlicePlan tile by tile, which works for every layout and mix of dtypes.
#pragma once

#include "cpu/copy/strategy.h"

namespace ext::cpu {

void copy_tiles(const SlicePlan& plan, const Strategy& strategy, bool to_whole);

}  // namespace ext::cpu
