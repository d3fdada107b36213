// Shapes a tile so that it covers long stretches of memory in both the whole and a part.
#pragma once

#include "plans/copy.h"

namespace ext::cpu {

// One side of a tile's copy.
struct TileSide {
  const Shape& shape;
  const int64_t* strides;
};

// Sets `box` to the tile's shape, which has at most `most_elements`. The part's shape must fit
// within the whole's.
void grow_tile_box(TileSide whole, TileSide part, int64_t most_elements, Shape& box);

}  // namespace ext::cpu
