// Runs any CatPlan: cuts the whole into tiles, and copies into each the box that each part has
// there.
#pragma once

#include "plans/cat.h"

namespace ext::cpu {

void copy_unequal_tiles(const CatPlan& plan);

}  // namespace ext::cpu
