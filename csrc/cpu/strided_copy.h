// Copies between any two layouts, on the calling thread.
#pragma once

#include "common/plans.h"

namespace ext::cpu {

// A CopyPlan without its pointers, borrowed from wherever its arrays live.
struct CopyLayout {
  const Shape& shape;
  int64_t width;
  const int64_t* dst_strides;
  const int64_t* src_strides;
  int64_t job_bytes;  // of the whole operator call, which tells whether it runs from cache
};

inline CopyLayout layout_of(const CopyPlan& plan) {
  return {plan.shape, plan.width, plan.dst_strides, plan.src_strides,
          plan.shape.numel() * plan.width};
}

// Copies elements [begin, end). `dst` and `src` address element 0.
void copy_elements(const CopyLayout& layout, char* dst, const char* src, int64_t begin,
                   int64_t end);

// The same, into a buffer that holds only those elements, end to end.
void gather_elements(const Shape& shape, int64_t width, char* buffer, const char* src,
                     const int64_t* src_strides, int64_t begin, int64_t end);

inline void fill_contiguous_strides(const Shape& shape, int64_t width, int64_t* strides) {
  for (int d = shape.rank - 1; d >= 0; --d) {
    strides[d] = width;
    width *= shape.sizes[d];
  }
}

inline bool is_contiguous(const Shape& shape, int64_t width, const int64_t* strides) {
  for (int d = shape.rank - 1; d >= 0; --d) {
    if (strides[d] != width) return false;
    width *= shape.sizes[d];
  }
  return true;
}

}  // namespace ext::cpu
