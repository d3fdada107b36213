// The plans of the generic copies, which several operators share.
//
// A plan is what a kernel is given in place of tensors: a plain struct of pointers, sizes and
// strides. Strides are in bytes and never negative. A planned copy always has at least one element,
// unless its only purpose is to check an index on the GPU.
#pragma once

#include <cstdint>

#include "common/portable.h"

namespace ext {

// Plans drop dims of size 1. Every remaining dim at least doubles the number of elements, which
// fits int64, so 63 dims are always enough.
inline constexpr int kMaxRank = 63;

using Strides = int64_t[kMaxRank];

// Elements are numbered in row-major order. Neighbouring dims are merged where every operand
// allows it, so most plans have a rank of 2 or less. Rank 0 is one element.
struct Shape {
  int rank;
  int64_t sizes[kMaxRank];

  EXT_PORTABLE int64_t numel() const {
    int64_t product = 1;
    for (int d = 0; d < rank; ++d) product *= sizes[d];
    return product;
  }
};

// One loop of a strided copy.
struct Axis {
  int64_t size, dst_stride, src_stride;
};

// The dtypes that the CPU kernels of stack convert, in the order in which they promote.
enum class ElementType : uint8_t {
  kBool,
  kUInt8,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kHalf,
  kBFloat16,
  kFloat,
  kDouble,
  kComplexFloat,
  kComplexDouble
};

// Whether `to` differs from `from`, and is what type promotion gives for the pair.
EXT_PORTABLE constexpr bool promotes(ElementType from, ElementType to) {
  using enum ElementType;
  return from < to && !(from == kUInt8 && to == kInt8) && !(from == kHalf && to == kBFloat16) &&
         !(from == kDouble && to == kComplexFloat);
}

EXT_PORTABLE constexpr int64_t width_of(ElementType type) {
  constexpr int8_t kWidths[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};
  return kWidths[static_cast<int>(type)];
}

// Pairs each slice of one tensor, the `whole`, with a separate tensor, a part:
// `whole.select(dim, i)` goes with `parts[i]`. stack copies the parts into the whole, and
// unbind_copy copies the whole into the parts. A tensor that is written overlaps no other tensor.
struct SlicePlan {
  Shape shape;    // of one slice
  int64_t width;  // bytes in an element
  int64_t count;  // of slices, and of parts
  char* whole;
  Strides whole_strides;        // within one slice
  int64_t slice_stride;         // from one slice to the next
  char* const* parts;           // `count` pointers, in host memory
  const int64_t* part_strides;  // `count` rows of `shape.rank`; null if all parts are contiguous
  // Used only by stack on the CPU: the dtype of each part, which equals the whole's `type` or
  // promotes to it. Null if no part needs a cast. If it is not null, neither is `part_strides`.
  const ElementType* part_types;
  ElementType type;
};

// A strided copy from `src` to `dst`, which must not overlap.
struct CopyPlan {
  Shape shape;
  int64_t width;
  char* dst;
  Strides dst_strides;
  const char* src;
  Strides src_strides;
};

}  // namespace ext
