// Copies a stretch of elements between any two layouts, on the calling thread.
#pragma once

#include <functional>
#include <numeric>

#include "cpu/copy/box_copy.h"

namespace ext::cpu {

inline std::span<const int64_t> sizes_of(const Shape& shape) {
  return {shape.sizes, static_cast<size_t>(shape.rank)};
}

inline int64_t product(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

inline CopyLayout layout_of(const CopyPlan& plan) {
  return {sizes_of(plan.shape), plan.width, plan.dst_strides, plan.src_strides,
          plan.shape.numel() * plan.width};
}

// Copies elements [begin, end). `dst` and `src` address element 0.
void copy_elements(const CopyLayout& layout, char* dst, const char* src, int64_t begin,
                   int64_t end);

inline void fill_contiguous_strides(std::span<const int64_t> sizes, int64_t width,
                                    int64_t* strides) {
  for (int d = std::ssize(sizes) - 1; d >= 0; --d) {
    strides[d] = width;
    width *= sizes[d];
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
