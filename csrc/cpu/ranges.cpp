// ranges, a batched arange, in two passes. The scan computes each row's length, and sums the
// lengths into offsets. The fill then writes each row at its offset.
//
//     starts    0 5 2      offsets   0 2 2 5
//     ends      2 5 5      values    0 1 2 3 4
//
// Many rows are scanned in parallel: each chunk of rows is summed from zero, and a second pass adds
// the total of the chunks before it.
#include "cpu/ranges.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/range_rows.h"
#include "cpu/isa.h"
#include "cpu/parallel.h"

namespace ext::cpu {
namespace {

// Rows that one thread scans at a time. Smaller chunks balance better, but the offsets of every
// chunk after the first take a second pass, which adds the total before the chunk.
constexpr int64_t kChunkRows = 16 << 10;

// The cost of computing a row's length, as the bytes that could be written in the same time.
constexpr int64_t kRowScanCost = 32;

}  // namespace

uint64_t scan_ranges(const RangesPlan& plan) {
  plan.offsets[0] = 0;
  if (plan.rows <= kChunkRows) return loops<RangesLoops>().scan_rows(plan, 0, plan.rows);

  const int64_t chunks = (plan.rows + kChunkRows - 1) / kChunkRows;
  const auto for_each_chunk = [&](const auto& visit) {
    parallel_ranges(chunks, kChunkRows * kRowScanCost, [&](int64_t first, int64_t last) {
      for (int64_t chunk = first; chunk < last; ++chunk) {
        visit(chunk, chunk * kChunkRows, std::min((chunk + 1) * kChunkRows, plan.rows));
      }
    });
  };
  std::vector<uint64_t> totals(chunks);
  for_each_chunk([&](int64_t chunk, int64_t begin, int64_t end) {
    totals[chunk] = loops<RangesLoops>().scan_rows(plan, begin, end);
  });
  uint64_t total = 0;
  for (uint64_t& each : totals) each = std::exchange(total, clamp_length(total + each));
  if (total == kImpossibleLength) return total;
  for_each_chunk([&](int64_t chunk, int64_t begin, int64_t end) {
    const int64_t before = totals[chunk];
    for (int64_t row = begin; row < end && before > 0; ++row) plan.offsets[row + 1] += before;
  });
  return total;
}

// Threads divide the elements, not the rows, so one long row is split like many short ones.
void fill_ranges(const RangesPlan& plan) {
  const int64_t* const offsets = plan.offsets;
  const int64_t filled = std::min(offsets[plan.rows], plan.size);
  parallel_ranges(filled, sizeof(double), [&](int64_t begin, int64_t end) {
    if (begin == end) return;
    const int64_t row = std::upper_bound(offsets, offsets + plan.rows, begin) - offsets - 1;
    loops<RangesLoops>().fill_rows(plan, row, begin, end);
  });
  visit_range_type(plan.type, [&](auto type) {
    using Out = decltype(type);
    Out* const tail = static_cast<Out*>(plan.values) + filled;
    parallel_ranges(plan.size - filled, sizeof(Out), [&](int64_t begin, int64_t end) {
      std::fill(tail + begin, tail + end, load_element<Out>(plan.fill));
    });
  });
}

}  // namespace ext::cpu
