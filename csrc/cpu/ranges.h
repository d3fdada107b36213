// The serial loops of ranges.
#pragma once

#include "plans/ranges.h"

namespace ext::cpu {

struct RangesLoops {
  // Writes the running sums of the lengths of rows [begin, end) to offsets (begin, end], and
  // returns the last sum.
  uint64_t (*scan_rows)(const RangesPlan&, int64_t begin, int64_t end);
  // Fills elements [begin, end), the first of which is in `first_row`.
  void (*fill_rows)(const RangesPlan&, int64_t first_row, int64_t begin, int64_t end);

  static const RangesLoops baseline, avx2, avx512;
};

}  // namespace ext::cpu
