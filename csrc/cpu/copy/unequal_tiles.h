// Runs any CatPlan tile by tile, whatever the parts' strides and dtypes.
#pragma once

#include "plans/cat.h"

namespace ext::cpu {

void copy_unequal_tiles(const CatPlan& plan);

}  // namespace ext::cpu
