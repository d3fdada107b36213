// Method::kRowWeave: weaves contiguous parts with the rows of the whole.
#pragma once

#include "plans/copy.h"

namespace ext::cpu {

// The whole, seen as rows that each hold one run of every slice. Rows that are evenly spaced make
// a group.
class WholeRows {
 public:
  explicit WholeRows(const SlicePlan& plan) : run_(plan.width) {
    int outer_rank = plan.shape.rank;
    while (outer_rank > 0 && plan.whole_strides[outer_rank - 1] == run_) {
      run_ *= plan.shape.sizes[--outer_rank];
    }
    shape_.rank = 0;
    for (int d = 0; d < outer_rank; ++d) {
      int64_t size = plan.shape.sizes[d];
      if (d > 0 && plan.whole_strides[d - 1] == size * plan.whole_strides[d]) {
        size *= shape_.sizes[--shape_.rank];
      }
      strides_[shape_.rank] = plan.whole_strides[d];
      shape_.sizes[shape_.rank++] = size;
    }
    if (shape_.rank == 0) {
      strides_[0] = plan.count * run_;
      shape_.sizes[shape_.rank++] = 1;
    }
  }

  int64_t run() const { return run_; }
  int64_t count() const { return shape_.numel(); }
  int64_t pitch() const { return strides_[shape_.rank - 1]; }
  int64_t group_rows() const { return shape_.sizes[shape_.rank - 1]; }
  bool is_one_group() const { return shape_.rank == 1; }

  // Cuts rows [begin, end) at the groups' edges, and calls visit(first row, rows, offset in the
  // whole) for each piece.
  template <class Visit>
  void for_each_group(int64_t begin, int64_t end, const Visit& visit) const {
    if (is_one_group()) return visit(begin, end - begin, begin * pitch());
    while (begin < end) {
      int64_t offset = 0;
      for (int64_t d = shape_.rank - 1, rest = begin; d >= 0; rest /= shape_.sizes[d--]) {
        offset += rest % shape_.sizes[d] * strides_[d];
      }
      const int64_t rows = lesser(end - begin, group_rows() - begin % group_rows());
      visit(begin, rows, offset);
      begin += rows;
    }
  }

 private:
  int64_t run_;
  Shape shape_;  // of the dims outside the run; at least rank 1
  Strides strides_;
};

void weave_rows(const SlicePlan& plan, bool to_whole);

// The longest row, in bytes, for weave_rows_past_cache. Its buffer must stay in L1, and holds a
// multiple of 64 rows so that it covers whole cache lines in both the whole and the parts.
inline constexpr int64_t kLongestRowPastCache = 64;

// Like weave_rows, but with non-temporal stores. The rows must be adjacent in the whole.
void weave_rows_past_cache(const SlicePlan& plan, bool to_whole);

}  // namespace ext::cpu
