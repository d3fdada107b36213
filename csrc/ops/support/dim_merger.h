// Coalesces the dims of several operands of one shape, as TensorIterator does, so that kernels run
// fewer and longer loops. For example, sizes (2, 3, 4) with strides (24, 4, 1) become sizes (2, 12)
// with strides (24, 1).
#pragma once

#include <c10/util/ArrayRef.h>

#include <algorithm>
#include <utility>

#include "plans/copy.h"

namespace ext {

// Drops dims of size 1, and merges neighbouring dims that are adjacent in memory in every operand.
// A "group" is a set of dims that merge into one.
class DimMerger {
 public:
  static constexpr int64_t kNoDim = -1;

  explicit DimMerger(c10::IntArrayRef sizes) : sizes_(sizes) {
    for (size_t d = 0; d < sizes.size(); ++d) {
      if (sizes[d] != 1) dims_[rank_++] = d;
    }
    if (rank_ > 0) group_ends_ = uint64_t{1} << (rank_ - 1);
  }

  // Sorts the dims by one operand's strides, largest first, and returns whether the order changed.
  // If you call it, do so before any other method.
  bool sort_by(c10::IntArrayRef strides) {
    const auto is_outside = [&](int64_t a, int64_t b) { return strides[a] > strides[b]; };
    if (std::is_sorted(dims_, dims_ + rank_, is_outside)) return false;
    std::sort(dims_, dims_ + rank_, is_outside);
    return true;
  }

  // Keeps `dim`, whose size must not be 1, from merging with the dim outside it.
  void start_group_at(int64_t dim) {
    if (const int i = position_of(dim); i > 0) group_ends_ |= uint64_t{1} << (i - 1);
  }

  // Call this for each operand before reading any result. A contiguous operand may be left out,
  // unless sort_by changed the order. The stride of `unused_dim` is ignored.
  void add_operand(c10::IntArrayRef strides, int64_t unused_dim = kNoDim) {
    for (int i = 0; i + 1 < rank_; ++i) {
      const int64_t inner = dims_[i + 1];
      if (dims_[i] == unused_dim || inner == unused_dim) continue;
      if (strides[dims_[i]] != sizes_[inner] * strides[inner]) group_ends_ |= uint64_t{1} << i;
    }
  }

  void write_shape(Shape& shape) const {
    shape.rank = 0;
    int64_t size = 1;
    for (int i = 0; i < rank_; ++i) {
      size *= sizes_[dims_[i]];
      if (ends_group(i)) shape.sizes[shape.rank++] = std::exchange(size, 1);
    }
  }

  // Writes an operand's merged strides in bytes, given its element size `width`. A group whose
  // innermost dim is `unused_dim` gets the stride `width`.
  void write_strides(c10::IntArrayRef strides, int64_t width, int64_t* merged,
                     int64_t unused_dim = kNoDim) const {
    for (int i = 0; i < rank_; ++i) {
      if (ends_group(i)) *merged++ = (dims_[i] == unused_dim ? 1 : strides[dims_[i]]) * width;
    }
  }

  // The index of the merged dim that contains `dim`, whose size must not be 1.
  int group_of(int64_t dim) const {
    return __builtin_popcountll(group_ends_ & ((uint64_t{1} << position_of(dim)) - 1));
  }

 private:
  bool ends_group(int i) const { return group_ends_ >> i & 1; }
  int position_of(int64_t dim) const { return std::find(dims_, dims_ + rank_, dim) - dims_; }

  c10::IntArrayRef sizes_;
  int64_t dims_[kMaxRank];  // the dims whose size is not 1
  int rank_ = 0;
  uint64_t group_ends_ = 0;  // bit i is set if dims_[i] does not merge with the next
};

}  // namespace ext
