// Sizes and strides, as the copy engine passes them around.
#pragma once

#include <cstdint>
#include <span>

#include "plans/copy.h"

namespace ext::cpu {

// A CopyPlan without its pointers. It borrows its arrays.
struct CopyLayout {
  std::span<const int64_t> sizes;
  int64_t width;
  const int64_t* dst_strides;
  const int64_t* src_strides;
  int64_t job_bytes;  // what the entire operator call writes, to judge whether it fits in cache
};

inline std::span<const int64_t> sizes_of(const Shape& shape) {
  return {shape.sizes, static_cast<size_t>(shape.rank)};
}

inline int64_t product(std::span<const int64_t> sizes) {
  int64_t result = 1;
  for (const int64_t size : sizes) result *= size;
  return result;
}

inline CopyLayout layout_of(const CopyPlan& plan) {
  return {sizes_of(plan.shape), plan.width, plan.dst_strides, plan.src_strides,
          plan.shape.numel() * plan.width};
}

inline int64_t job_bytes_of(const SlicePlan& plan) {
  return plan.count * plan.shape.numel() * plan.width;
}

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

// Returns a piece length of at most `most` that cuts `size` into the fewest pieces, as evenly as
// possible. Where `most` allows, it is rounded up to a multiple of 16, for whole vectors.
inline int64_t even_extent(int64_t size, int64_t most) {
  constexpr int64_t kMultiple = 16;
  const int64_t even = divide_up(size, divide_up(size, most));
  return lesser(lesser(size, most), divide_up(even, kMultiple) * kMultiple);
}

}  // namespace ext::cpu
