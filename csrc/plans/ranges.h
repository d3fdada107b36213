// The plan and the kernels of ranges.
#pragma once

#include <cstdint>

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

// A scan measures and checks the rows; then a fill needs the last four fields too.
struct RangesPlan {
  BoundColumn starts, ends, steps;
  int64_t rows;
  RangeType type;
  bool integral;     // whether all three columns hold integers
  int64_t* offsets;  // one more than `rows`
  void* values;
  int64_t size;
  alignas(8) char fill[8];  // an element, for whatever of `values` the rows leave
  bool drop;                // rows that need more than `size` are no error
};

namespace cpu {
// Writes the offsets and returns the total, which a bad row makes impossible.
uint64_t scan_ranges(const RangesPlan& plan);
void fill_ranges(const RangesPlan& plan);
}  // namespace cpu

namespace cuda {
// ranges scans its rows in chunks of 2^chunk_shift: few enough that a block can scan their totals.
inline constexpr int kScannedAtOnce = 1024;

inline int chunk_shift(int64_t rows) {
  int shift = 0;
  while ((int64_t{1} << shift) < kScannedAtOnce || (rows - 1) >> shift >= kScannedAtOnce) ++shift;
  return shift;
}

inline int64_t count_chunks(int64_t rows) {
  return ((rows - 1) >> chunk_shift(rows)) + 1;
}

// `scratch` has a word for each chunk, which gets its total, and then one for each row. Unless the
// scan `asserts`, a bad row only makes its chunk's total impossible.
void scan_ranges(const RangesPlan& plan, uint64_t* scratch, bool asserts, Queue queue);
void fill_ranges(const RangesPlan& plan, uint64_t* scratch, Queue queue);
}  // namespace cuda

}  // namespace ext
