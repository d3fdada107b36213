// range: element i is `start + i * step`, computed from i alone, so each thread fills its chunk
// independently and the result does not depend on the number of threads. An output that is too
// large for the cache is computed in a small buffer, and written out with non-temporal stores.
#include "cpu/range.h"

#include "common/range_element.h"
#include "cpu/copy/non_temporal.h"
#include "cpu/parallel.h"

namespace ext::cpu {

void range(const RangePlan& plan) {
  int64_t width = 0;
  visit_range_type(plan.type, [&](auto element) { width = sizeof(element); });
  char* const out = static_cast<char*>(plan.out);
  const auto fill = [&](char* into, int64_t first, int64_t count) {
    loops<RangeLoops>().fill_range(plan, into, first, first + count);
  };
  // Narrower dtypes are computed in 64 bits too, so every element is costed as a double.
  parallel_ranges(plan.length, sizeof(double), [&](int64_t begin, int64_t end) {
    if (plan.length * width >= kLeastBytesToBypassCache) {
      return write_non_temporal(out, width, begin, end, fill);
    }
    fill(out + begin * width, begin, end - begin);
  });
}

}  // namespace ext::cpu
