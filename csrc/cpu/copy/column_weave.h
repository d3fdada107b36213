// Method::kColumnWeave: stacks transposed parts with a single transposition, where tiles would need
// one for each part. Two transposed [A, B] matrices, stacked on the last dim, are a weave of A rows
// and 2B parts.
#pragma once

#include "plans/copy.h"

namespace ext::cpu {

// The parts' columns, in the order in which a row of the whole holds them. A column runs along
// `row_dim`, and so is contiguous in its part.
class PartColumns {
 public:
  PartColumns(const SlicePlan& plan, int row_dim) : parts_(plan.parts) {
    const auto add = [&](int64_t size, int64_t whole_stride, int64_t part_stride) {
      are_adjacent_ &= whole_stride == count_ * plan.width;
      count_ *= size;
      sizes_[rank_] = size;
      strides_[rank_++] = part_stride;
    };
    int d = plan.shape.rank - 1;
    for (; d > row_dim && plan.whole_strides[d] < plan.slice_stride; --d) {
      add(plan.shape.sizes[d], plan.whole_strides[d], plan.part_strides[d]);
    }
    part_dim_ = rank_;
    add(plan.count, plan.slice_stride, 0);
    for (; d > row_dim; --d) add(plan.shape.sizes[d], plan.whole_strides[d], plan.part_strides[d]);
  }

  int64_t count() const { return count_; }
  bool are_adjacent_in_whole() const { return are_adjacent_; }

  // Writes where columns [first, first + count) start in their parts.
  void list(int64_t first, int64_t count, char** starts) const {
    int64_t index[kMaxRank], offset = 0;
    for (int d = 0; d < rank_; first /= sizes_[d++]) {
      index[d] = first % sizes_[d];
      offset += index[d] * strides_[d];
    }
    for (int64_t i = 0; i < count; ++i) {
      starts[i] = parts_[index[part_dim_]] + offset;
      for (int d = 0; d < rank_; index[d++] = 0) {
        offset += strides_[d];
        if (++index[d] < sizes_[d]) break;
        offset -= sizes_[d] * strides_[d];
      }
    }
  }

 private:
  char* const* parts_;
  int rank_ = 0, part_dim_;
  Strides sizes_, strides_;  // innermost first
  int64_t count_ = 1;
  bool are_adjacent_ = true;
};

void weave_columns(const SlicePlan& plan, int row_dim);

}  // namespace ext::cpu
