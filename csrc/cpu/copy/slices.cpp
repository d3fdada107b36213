// stack and unbind_copy: one walk over a SlicePlan, in either direction.
#include <algorithm>

#include "cpu/copy/crossed_stack.h"
#include "cpu/copy/tiled_slices.h"
#include "cpu/isa.h"
#include "cpu/parallel.h"
#include "plans/stack.h"
#include "plans/unbind.h"

namespace ext::cpu {
namespace {

// From here on a run is copied alone as fast as in a weave.
constexpr int64_t kLongRun = 1024;

// A weave is started once for each evenly spaced group of rows, which a smaller one does not repay.
constexpr int64_t kLeastGroupBytes = 2048;

// The whole, seen as rows in which the slices' runs may lie side by side.
struct Rows {
  int64_t run;  // adjacent bytes of one slice
  Shape shape;  // of the dims outside the run; at least rank 1
  Strides strides;
  int64_t count;

  explicit Rows(const SlicePlan& plan) : run(plan.width) {
    int outer_rank = plan.shape.rank;
    while (outer_rank > 0 && plan.whole_strides[outer_rank - 1] == run) {
      run *= plan.shape.sizes[--outer_rank];
    }
    shape.rank = 0;
    for (int d = 0; d < outer_rank; ++d) {
      int64_t size = plan.shape.sizes[d];
      if (d > 0 && plan.whole_strides[d - 1] == size * plan.whole_strides[d]) {
        size *= shape.sizes[--shape.rank];
      }
      strides[shape.rank] = plan.whole_strides[d];
      shape.sizes[shape.rank++] = size;
    }
    if (shape.rank == 0) {
      strides[0] = plan.count * run;
      shape.sizes[shape.rank++] = 1;
    }
    count = shape.numel();
  }

  int64_t pitch() const { return strides[shape.rank - 1]; }

  // Calls visit(first row, rows, offset in the whole) for each evenly spaced group of rows.
  template <class Visit>
  void for_each_group(int64_t begin, int64_t end, const Visit& visit) const {
    if (shape.rank == 1) return visit(begin, end - begin, begin * pitch());
    const int64_t group = shape.sizes[shape.rank - 1];
    while (begin < end) {
      int64_t offset = 0;
      for (int64_t d = shape.rank - 1, rest = begin; d >= 0; rest /= shape.sizes[d--]) {
        offset += rest % shape.sizes[d] * strides[d];
      }
      const int64_t rows = std::min(end - begin, group - begin % group);
      visit(begin, rows, offset);
      begin += rows;
    }
  }
};

struct Span {
  int64_t begin, end;
};

// Threads share out the longer of rows and parts, and each gets all of the other.
template <class Task>
void parallel_grid(int64_t rows, int64_t parts, int64_t cell_bytes, const Task& task) {
  if (rows >= parts) {
    parallel_ranges(rows, parts * cell_bytes,
                    [&](int64_t begin, int64_t end) { task(Span{begin, end}, Span{0, parts}); });
  } else {
    parallel_ranges(parts, rows * cell_bytes,
                    [&](int64_t begin, int64_t end) { task(Span{0, rows}, Span{begin, end}); });
  }
}

void weave_contiguous(const SlicePlan& plan, const Rows& rows, void (*weave)(const Weave&)) {
  parallel_grid(rows.count, plan.count, rows.run, [&](Span row_span, Span parts) {
    rows.for_each_group(row_span.begin, row_span.end, [&](int64_t row, int64_t n, int64_t offset) {
      weave({plan.parts + parts.begin, row * rows.run, parts.end - parts.begin,
             plan.whole + offset + parts.begin * rows.run, rows.pitch(), n, rows.run});
    });
  });
}

bool suits_a_weave(const SlicePlan& plan, const Rows& rows) {
  if (plan.count == 1 || plan.part_strides || plan.slice_stride != rows.run) return false;
  const int64_t group_bytes = rows.shape.sizes[rows.shape.rank - 1] * plan.count * rows.run;
  // Rows that are all the same memory need only a fill.
  return rows.run < kLongRun && rows.pitch() != 0 &&
         (rows.shape.rank == 1 || group_bytes >= kLeastGroupBytes);
}

void copy_slices(const SlicePlan& plan, bool to_whole) {
  const Rows rows(plan);
  if (suits_a_weave(plan, rows)) {
    weave_contiguous(plan, rows, to_whole ? loops().interleave : loops().deinterleave);
  } else {
    copy_slices_in_tiles(plan, rows.run, to_whole);
  }
}

}  // namespace

void stack(const SlicePlan& plan) {
  if (!try_stack_crossed(plan)) copy_slices(plan, /*to_whole=*/true);
}

void unbind_copy(const SlicePlan& plan) {
  copy_slices(plan, /*to_whole=*/false);
}

}  // namespace ext::cpu
