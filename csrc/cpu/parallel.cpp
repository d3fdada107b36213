#include "cpu/parallel.h"

#include <ATen/Parallel.h>

#include <algorithm>

#if AT_PARALLEL_OPENMP && !defined(_OPENMP)
#error "at::parallel_for is silently serial without -fopenmp"
#endif

namespace ext::cpu {

void split_among_threads(int64_t count, int64_t item_bytes, RangeTask task) {
  // Small items are handed out 64 at a time, so that no two threads write to one cache line.
  const int64_t group = item_bytes < 64 ? 64 : 1;
  const int64_t grain = at::divup(kBytesPerThread, group * item_bytes);
  at::parallel_for(0, at::divup(count, group), grain, [&](int64_t begin, int64_t end) {
    task(begin * group, std::min(end * group, count));
  });
}

}  // namespace ext::cpu
