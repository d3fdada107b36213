// Gathers the same few bytes from each of many planes, as when picking a table's columns.
#pragma once

#include "plans/gather.h"

namespace ext::cpu {

// A pattern must be applied this many times to be worth computing.
inline constexpr int64_t kLeastPatternSteps = 4;

// The destination is contiguous: `places` runs for each plane.
struct PatternGather {
  char* dst;
  const char* src;
  Axis planes;
  Integers index;
  int64_t places;
  Extent slots;
  int64_t run;
};

// Copies as many of the leading planes as it can, and returns their number; the caller copies the
// rest. Returns 0 if a pattern would not pay, or if an index is outside the array.
int64_t gather_by_pattern(const PatternGather& gather);

}  // namespace ext::cpu
