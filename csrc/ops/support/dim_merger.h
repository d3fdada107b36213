// Reduces the dims of several operands of one shape to the fewest that describe them all.
#pragma once

#include <c10/util/ArrayRef.h>

#include <algorithm>
#include <utility>

#include "plans/copy.h"

namespace ext {

// Drops dims of size 1, and merges neighbours that are adjacent in every operand.
class DimMerger {
 public:
  static constexpr int64_t kNoDim = -1;

  explicit DimMerger(c10::IntArrayRef sizes) : sizes_(sizes) {
    for (size_t d = 0; d < sizes.size(); ++d) {
      if (sizes[d] != 1) dims_[rank_++] = d;
    }
    if (rank_ > 0) group_ends_ = uint64_t{1} << (rank_ - 1);
  }

  // Puts the dims in the order of one operand's memory, and says whether that moved any. Call it
  // first, if at all.
  bool sort_by(c10::IntArrayRef strides) {
    const auto is_outside = [&](int64_t a, int64_t b) { return strides[a] > strides[b]; };
    if (std::is_sorted(dims_, dims_ + rank_, is_outside)) return false;
    std::sort(dims_, dims_ + rank_, is_outside);
    return true;
  }

  // Makes `dim`, whose size is not 1, the outermost of those that it is merged with.
  void start_group_at(int64_t dim) {
    if (const int i = position_of(dim); i > 0) group_ends_ |= uint64_t{1} << (i - 1);
  }

  // Call for each operand before reading any result. A contiguous one may be left out, unless the
  // dims were moved. The stride of `unused_dim` is ignored.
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

  // A stride that only `unused_dim` would give is written as `width`.
  void write_strides(c10::IntArrayRef strides, int64_t width, int64_t* merged,
                     int64_t unused_dim = kNoDim) const {
    for (int i = 0; i < rank_; ++i) {
      if (ends_group(i)) *merged++ = (dims_[i] == unused_dim ? 1 : strides[dims_[i]]) * width;
    }
  }

  // The merged dim that holds `dim`, whose size is not 1.
  int group_of(int64_t dim) const {
    return __builtin_popcountll(group_ends_ & ((uint64_t{1} << position_of(dim)) - 1));
  }

 private:
  bool ends_group(int i) const { return group_ends_ >> i & 1; }
  int position_of(int64_t dim) const { return std::find(dims_, dims_ + rank_, dim) - dims_; }

  c10::IntArrayRef sizes_;
  int64_t dims_[kMaxRank];  // those not of size 1
  int rank_ = 0;
  uint64_t group_ends_ = 0;  // bit i is set if dims_[i] does not merge with the next
};

}  // namespace ext
