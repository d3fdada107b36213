// Gathers the same few bytes from each of many planes, as when picking a table's columns.
#pragma once

#include "plans/gather.h"

namespace ext::cpu {

// The longest index that becomes a pattern, which shares L1 with the data.
inline constexpr int64_t kMostPatternPlaces = 4096;

// The longest plane that is prefetched whole: a longer one would push the present one out of L1.
inline constexpr int64_t kMostPatternSpan = 16 << 10;

// The destination is contiguous: `places` runs for each plane.
struct PatternGather {
  char* dst;
  const char* src;
  Axis planes;
  Integers index;
  int64_t places;
  Extent slots;
  int64_t run;
  bool is_cold;  // whether the source has outgrown the caches
};

// Copies as many of the first planes as suit a pattern, and returns their number. That is 0 if an
// index is outside the array.
int64_t gather_by_pattern(const PatternGather& gather);

}  // namespace ext::cpu
