// Copies a SlicePlan tile by tile, which serves every layout and mix of types.
#pragma once

#include "cpu/copy/strategy.h"

namespace ext::cpu {

void copy_tiles(const SlicePlan& plan, const Strategy& strategy, bool to_whole);

}  // namespace ext::cpu
