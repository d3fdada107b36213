// The plans and the CPU kernels behind the `nonzero` and the `masked_fill_` that `accelerate`
// serves. In a mask, any byte but 0 is true.
#pragma once

#include <cstdint>

#include "plans/segments.h"

namespace ext::cpu {

// How many of `size` adjacent bytes of a mask are true.
int64_t count_true(const char* mask, int64_t size);

// Lists where a contiguous mask is true among its elements [begin, end), in row-major order.
struct NonzeroPlan {
  const char* mask;
  int64_t begin, end;
  const int64_t* sizes;
  int rank;
  // Coordinate `d` of the i-th true element goes to `positions[d * stride + i]`.
  int64_t* positions;
  int64_t stride;
  int64_t count;  // no more are written, even if another thread changes the mask meanwhile
};

void list_true(const NonzeroPlan& plan);

// Sets each element of `width` bytes to `fill` if its byte of `mask` is true. In the two nested
// loops, the data is the destination and the mask is the source.
void fill_where(char* data, const char* mask, Axis outer, Axis inner, int64_t width,
                const Fill& fill);

}  // namespace ext::cpu
