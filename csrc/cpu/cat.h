// The serial loops that cat needs in addition to those of the copy engine.
#pragma once

#include "plans/cat.h"

namespace ext::cpu {

// Joins rows from `begin` on, and returns the first row that it did not write. It reads and writes
// a little past each run, so it stops a few rows before `end`. The whole must be contiguous and of
// rank 2, and each row of a part must be contiguous.
using RowsLoop = int64_t (*)(const CatPlan& plan, int64_t begin, int64_t end);

struct CatLoops {
  RowsLoop move_rows;  // needs parts whose rows do not overlap
  // Needs contiguous parts, and rows of kLaneBytes or less. Null without a byte shuffle.
  RowsLoop shuffle_rows;

  static const CatLoops baseline, avx2, avx512;
};

}  // namespace ext::cpu
