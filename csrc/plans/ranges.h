// The plan and the kernels of ranges.
#pragma once

#include <cstdint>

#include "plans/queue.h"
#include "plans/range.h"

namespace ext {

enum class BoundType : int { kInt32, kInt64, kUInt64, kFloat, kDouble };

// The starts, the ends or the steps of all rows.
struct BoundColumn {
  const char* data;  // null if `constant` holds the bound of all rows
  int64_t stride;
  alignas(8) char constant[8];
  BoundType type;
  int digits, min_exponent;  // of the original floating-point dtype; `type` may be wider
};

// ranges has two steps. The scan validates the rows and sums their lengths, and the fill writes
// `values`. The last four fields are read only by the fill.
struct RangesPlan {
  BoundColumn starts, ends, steps;
  int64_t rows;
  RangeType type;
  bool integral;     // whether all three columns hold integers
  int64_t* offsets;  // `rows + 1` of them
  void* values;
  int64_t size;             // of `values`, in elements
  alignas(8) char fill[8];  // the element that pads `values` after the last row
  bool drop;                // whether elements past `size` are dropped instead of raising
};

namespace cpu {
// Writes the offsets and returns the total length, or kImpossibleLength if a row is invalid.
uint64_t scan_ranges(const RangesPlan& plan);
void fill_ranges(const RangesPlan& plan);
}  // namespace cpu

namespace cuda {
// How many values one block scans at a time.
inline constexpr int kScannedAtOnce = 1024;

// Rows are scanned in chunks of 2^chunk_shift(rows), one chunk per block. A chunk has at least
// kScannedAtOnce rows, and more if that is needed for one block to scan all the chunks' totals at
// once.
inline int chunk_shift(int64_t rows) {
  int shift = 0;
  while ((int64_t{1} << shift) < kScannedAtOnce || (rows - 1) >> shift >= kScannedAtOnce) ++shift;
  return shift;
}

inline int64_t count_chunks(int64_t rows) {
  return ((rows - 1) >> chunk_shift(rows)) + 1;
}

// `scratch` needs one word per chunk, for the chunk's total length, followed by one word per row.
// An invalid row sets its chunk's total to kImpossibleLength, and with `asserts` also triggers a
// device-side assert. fill_ranges takes the same `scratch`, and writes both the offsets and the
// values.
void scan_ranges(const RangesPlan& plan, uint64_t* scratch, bool asserts, Queue queue);
void fill_ranges(const RangesPlan& plan, uint64_t* scratch, Queue queue);
}  // namespace cuda

}  // namespace ext
