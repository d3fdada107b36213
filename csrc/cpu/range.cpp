#include "cpu/range.h"

#include "cpu/isa.h"
#include "cpu/parallel.h"

namespace ext::cpu {

void range(const RangePlan& plan) {
  // Narrower outputs are computed in 64 bits too, so they cost no less.
  parallel_ranges(plan.length, sizeof(double), [&](int64_t begin, int64_t end) {
    loops<RangeLoops>().fill_range(plan, begin, end);
  });
}

}  // namespace ext::cpu
