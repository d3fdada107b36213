// The plan and the kernels of cat, for inputs of unequal lengths. Inputs of equal length are copied
// as a stack, with a SlicePlan.
#pragma once

#include "plans/copy.h"
#include "plans/queue.h"

namespace ext {

// The inputs (`parts`) follow each other along `dim` of the output (`whole`), which overlaps none
// of them. Dims are sorted by the output's strides, outermost first. Inner dims may have been
// coalesced into `dim`, but outer dims never are.
struct CatPlan {
  Shape shape;  // of the whole
  int dim;
  int64_t width;  // bytes in an element of the whole
  char* whole;
  Strides whole_strides;

  // These tables are in host memory. No part is empty.
  int64_t count;
  char* const* parts;
  const int64_t* ends;          // where each part ends along `dim`
  const int64_t* part_strides;  // `count` rows of `shape.rank`
  // Used only on the CPU: the dtype of each part, which equals the whole's `type` or promotes to
  // it. Null if no part needs a cast.
  const ElementType* part_types;
  ElementType type;

  int64_t start_of(int64_t part) const { return part == 0 ? 0 : ends[part - 1]; }
  int64_t length_of(int64_t part) const { return ends[part] - start_of(part); }
  const int64_t* strides_of(int64_t part) const { return part_strides + part * shape.rank; }
};

namespace cpu {
void cat(const CatPlan& plan);
}  // namespace cpu

namespace cuda {
void cat(const CatPlan& plan, Queue queue);
}  // namespace cuda

}  // namespace ext
