// The serial loop that cat has beside those of the copy engine.
#pragma once

#include "plans/cat.h"

namespace ext::cpu {

struct CatLoops {
  // Joins rows from `begin` on, and returns where it stopped, a few rows short of `end`. Needs a
  // contiguous whole of rank 2 with rows of kLaneBytes or less, and contiguous parts. Null where
  // the instruction set has no byte shuffle.
  int64_t (*shuffle_rows)(const CatPlan& plan, int64_t begin, int64_t end);

  static const CatLoops baseline, avx2, avx512;
};

}  // namespace ext::cpu
