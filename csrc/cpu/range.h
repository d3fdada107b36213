// The serial loop of range.
#pragma once

#include "plans/range.h"

namespace ext::cpu {

struct RangeLoops {
  // Fills elements [begin, end). `out` points to element `begin`.
  void (*fill_range)(const RangePlan&, char* out, int64_t begin, int64_t end);

  static const RangeLoops baseline, avx2, avx512;
};

}  // namespace ext::cpu
