// Row r of the whole is run r of every contiguous part, side by side. Each thread takes a range of
// rows or of parts, and calls copy_weave once for each group of evenly spaced rows in it.
//
// If the job is too large for the cache and its rows are short, a few KiB of rows at a time are
// woven into a buffer in L1, and then written out with non-temporal stores.
#include "cpu/copy/row_weave.h"

#include "cpu/copy/loops.h"
#include "cpu/copy/non_temporal.h"
#include "cpu/parallel.h"

namespace ext::cpu {
namespace {

struct Interval {
  int64_t begin, end;
};

// Divides the rows or the parts among threads, whichever are more numerous. The other is not split.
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

void weave_rows_past_cache(const SlicePlan& plan, bool to_whole) {
  const WholeRows whole(plan);
  const int64_t run = whole.run(), pitch = whole.pitch(), count = plan.count;
  const int64_t chunk_rows = divide_up(kNonTemporalChunkBytes, kCacheLine * pitch) * kCacheLine;
  const auto store = loops<CopyLoops>().copy_non_temporal;
  const auto weave_chunks = [&](int64_t begin, int64_t end) {
    const StoreFence fence;
    alignas(kCacheLine) char buffer[kNonTemporalChunkBytes + kCacheLine * kLongestRowPastCache];
    char* buffered_parts[kLongestRowPastCache];
    for (int64_t k = 0; k < count; ++k) buffered_parts[k] = buffer + k * chunk_rows * run;
    for (int64_t row = begin * chunk_rows; row < end * chunk_rows; row += chunk_rows) {
      const int64_t rows = lesser(chunk_rows, whole.count() - row);
      char* const in_whole = plan.whole + row * pitch;
      if (to_whole) {
        copy_weave({plan.parts, row * run, count, buffer, pitch, rows, run}, to_whole);
        store(in_whole, buffer, rows * pitch);
        continue;
      }
      copy_weave({buffered_parts, 0, count, in_whole, pitch, rows, run}, to_whole);
      for (int64_t k = 0; k < count; ++k) {
        store(plan.parts[k] + row * run, buffered_parts[k], rows * run);
      }
    }
  };
  parallel_ranges(divide_up(whole.count(), chunk_rows), chunk_rows * pitch, weave_chunks);
}

}  // namespace ext::cpu
