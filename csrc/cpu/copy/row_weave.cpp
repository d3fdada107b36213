#include "cpu/copy/row_weave.h"

#include "cpu/copy/loops.h"
#include "cpu/parallel.h"

namespace ext::cpu {
namespace {

struct Interval {
  int64_t begin, end;
};

// Threads share out the rows or the parts, whichever are more, and each gets all of the other.
template <class Task>
void parallel_grid(int64_t rows, int64_t parts, int64_t run, const Task& task) {
  if (rows >= parts) {
    parallel_ranges(rows, parts * run,
                    [&](int64_t begin, int64_t end) { task({begin, end}, {0, parts}); });
  } else {
    parallel_ranges(parts, rows * run,
                    [&](int64_t begin, int64_t end) { task({0, rows}, {begin, end}); });
  }
}

}  // namespace

void weave_rows(const SlicePlan& plan, bool to_whole) {
  const WholeRows whole(plan);
  const int64_t run = whole.run();
  parallel_grid(whole.count(), plan.count, run, [&](Interval rows, Interval parts) {
    whole.for_each_group(rows.begin, rows.end, [&](int64_t row, int64_t count, int64_t offset) {
      copy_weave({plan.parts + parts.begin, row * run, parts.end - parts.begin,
                  plan.whole + offset + parts.begin * run, whole.pitch(), count, run},
                 to_whole);
    });
  });
}

}  // namespace ext::cpu
