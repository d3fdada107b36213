// A tile's box starts as one element. At each step, the side (whole or part) in which the box
// covers the shorter contiguous stretch gets to double the dim that lengthens its stretch. So the
// box grows into long rows if the two layouts agree, and into a square if one is the other's
// transpose.
#include "cpu/copy/tile_box.h"

#include <algorithm>

#include "cpu/copy/layout.h"

namespace ext::cpu {
namespace {

// How many consecutive elements of one side's memory a box covers, and the dim that would add more.
struct Reach {
  int64_t elements;
  int next_dim;
};

Reach find_reach(TileSide side, const Shape& box) {
  const Shape& shape = side.shape;
  const int64_t* const strides = side.strides;
  // Broadcast dims touch no new memory, so grow them last: a stride of 0 wraps to the largest key.
  const auto key = [&](int d) { return static_cast<uint64_t>(strides[d]) - 1; };
  int next = -1;
  for (int d = 0; d < shape.rank; ++d) {
    if (box.sizes[d] < shape.sizes[d] && (next < 0 || key(d) <= key(next))) next = d;
  }
  if (next < 0) return {INT64_MAX, next};
  int64_t elements = 1;
  for (int d = 0; d < shape.rank; ++d) {
    if (strides[d] == 0 || key(d) <= key(next)) elements *= lesser(box.sizes[d], shape.sizes[d]);
  }
  return {elements, next};
}

}  // namespace

void grow_tile_box(TileSide whole, TileSide part, int64_t most_elements, Shape& box) {
  const Shape& shape = whole.shape;
  box.rank = shape.rank;
  if (shape.numel() <= most_elements) {
    std::copy_n(shape.sizes, shape.rank, box.sizes);
    return;
  }
  std::fill_n(box.sizes, shape.rank, 1);
  while (2 * box.numel() <= most_elements) {
    const Reach in_whole = find_reach(whole, box), in_part = find_reach(part, box);
    const int d = in_part.elements < in_whole.elements ? in_part.next_dim : in_whole.next_dim;
    box.sizes[d] = std::min(2 * box.sizes[d], shape.sizes[d]);
  }
  for (int d = 0; d < shape.rank; ++d) box.sizes[d] = even_extent(shape.sizes[d], box.sizes[d]);
}

}  // namespace ext::cpu
