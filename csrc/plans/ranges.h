// The plan and the kernels of ranges.
#pragma once

#include <cstdint>

#include "plans/queue.h"
#include "plans/range.h"

namespace ext {

enum class BoundType : int { kInt32, kInt64, kUInt64, kFloat, kDouble };

// One of the three bounds, for every row of ranges.
struct BoundColumn {
  const char* data;  // null if `constant` holds the bound of all rows
  int64_t stride;
  alignas(8) char constant[8];
  BoundType type;
  int digits, min_exponent;  // of the caller's real type, which may be narrower than `type`
};

// The scan measures and checks the rows. Only the fill reads the last four fields.
struct RangesPlan {
  BoundColumn starts, ends, steps;
  int64_t rows;
  RangeType type;
  bool integral;     // whether all three columns hold integers
  int64_t* offsets;  // `rows + 1` of them
  void* values;
  int64_t size;             // of `values`, in elements
  alignas(8) char fill[8];  // the element that pads `values` after the last row
  bool drop;                // rows that need more than `size` are no error
};

namespace cpu {
// Writes the offsets and returns the total length, or kImpossibleLength if a row is invalid.
uint64_t scan_ranges(const RangesPlan& plan);
void fill_ranges(const RangesPlan& plan);
}  // namespace cpu

namespace cuda {
// The values that one block scans at a time.
inline constexpr int kScannedAtOnce = 1024;

// Rows are scanned in chunks of 2^chunk_shift, so few that one block can scan the chunks' totals.
inline int chunk_shift(int64_t rows) {
  int shift = 0;
  while ((int64_t{1} << shift) < kScannedAtOnce || (rows - 1) >> shift >= kScannedAtOnce) ++shift;
  return shift;
}

inline int64_t count_chunks(int64_t rows) {
  return ((rows - 1) >> chunk_shift(rows)) + 1;
}

// `scratch` has a word for each chunk, which gets its total, and then one for each row. An invalid
// row sets its chunk's total to kImpossibleLength, and with `asserts` also fails on the device.
void scan_ranges(const RangesPlan& plan, uint64_t* scratch, bool asserts, Queue queue);
void fill_ranges(const RangesPlan& plan, uint64_t* scratch, Queue queue);
}  // namespace cuda

}  // namespace ext
