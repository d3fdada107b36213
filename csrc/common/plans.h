// What kernels are given in place of tensors: plain structs of pointers, sizes and strides.
// Strides are in bytes and never negative. Plans for copies of nothing are made only to check
// an index on the GPU.
#pragma once

#include <cstdint>

#include "common/portable.h"

namespace ext {

// Plans drop dims of size 1, so a tensor of any rank has fewer dims than its count has bits.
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

// Whether `to` is another type, and the common type of the two.
EXT_PORTABLE constexpr bool promotes(ElementType from, ElementType to) {
  using enum ElementType;
  return from < to && !(from == kUInt8 && to == kInt8) && !(from == kHalf && to == kBFloat16) &&
         !(from == kDouble && to == kComplexFloat);
}

EXT_PORTABLE constexpr int64_t width_of(ElementType type) {
  constexpr int8_t kWidths[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};
  return kWidths[static_cast<int>(type)];
}

// Pairs slice i of one `whole` tensor with `parts[i]`. stack copies the parts into the whole, and
// unbind_copy the whole into the parts. What is written overlaps nothing else.
struct SlicePlan {
  Shape shape;    // of one slice
  int64_t width;  // bytes in an element
  int64_t count;
  char* whole;
  Strides whole_strides;
  int64_t slice_stride;
  char* const* parts;           // `count` pointers, in host memory
  const int64_t* part_strides;  // `count` rows of `shape.rank`; null if all parts are contiguous
  // Only for stack on the CPU: each part's type, which is the whole's `type` or promotes to it.
  // Null if no part needs a cast; otherwise `part_strides` is not.
  const ElementType* part_types;
  ElementType type;
};

// Copies `src` to `dst`, which it does not overlap.
struct CopyPlan {
  Shape shape;
  int64_t width;
  char* dst;
  Strides dst_strides;
  const char* src;
  Strides src_strides;
};

// One index that the host has read, or where the kernel reads one for each row.
struct SlotIndex {
  int64_t value;
  const char* address;  // null if `value` holds the index
  int64_t stride;
  bool is_int32;

  EXT_PORTABLE int64_t load(int64_t row) const {
    if (address == nullptr) return value;
    const char* element = address + row * stride;
    return is_int32 ? load_element<int32_t>(element) : load_element<int64_t>(element);
  }
};

// Copies into or out of one slot in each row of an array. No index lies in what is written.
struct SlotPlan {
  CopyPlan copy;  // of slot 0 in row 0
  Axis rows;
  SlotIndex index;
  int64_t slots;
  int64_t slot_stride;
  bool per_row;  // false if the operator has one index, and so one row
  bool drop;     // an index outside [0, slots) is no error
};

enum class RangeType : int { kInt32, kInt64, kHalf, kBFloat16, kFloat, kDouble };

// Fills a contiguous output. Every element is known to fit `type`.
struct RangePlan {
  void* out;
  int64_t length;
  RangeType type;
  bool integral;  // which pair of fields below holds the sequence
  int64_t integer_start, integer_step;
  double real_start, real_step;
};

enum class BoundType : int { kInt32, kInt64, kUInt64, kFloat, kDouble };

// One of the three bounds, for every row of ranges.
struct BoundColumn {
  const char* data;  // null if `constant` holds the bound of all rows
  int64_t stride;
  alignas(8) char constant[8];
  BoundType type;
  int digits, min_exponent;  // of the caller's real type, which may be narrower than `type`
};

// A scan measures and checks the rows; then a fill needs the last four fields too.
struct RangesPlan {
  BoundColumn starts, ends, steps;
  int64_t rows;
  RangeType type;
  bool integral;     // whether all three columns hold integers
  int64_t* offsets;  // one more than `rows`
  void* values;
  int64_t size;
  alignas(8) char fill[8];  // an element, for whatever of `values` the rows leave
  bool drop;                // rows that need more than `size` are no error
};

// The ids that exist, the ids that one shard owns, and what the others become.
struct ShardRule {
  uint64_t id_count;
  uint64_t start;
  uint64_t size;
  int64_t fill;
};

// Maps strided ids to a contiguous output. `rule` is clamped to what an id of `width` can hold.
struct ShardPlan {
  CopyPlan ids;  // `src` is the input and `dst` the output
  ShardRule rule;
  bool* foreign;  // if not null, it marks the ids of other shards, and no id is an error
};

}  // namespace ext
