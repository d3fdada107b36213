// Gathers the same few bytes from each of many planes, as when picking a table's columns.
#pragma once

#include "plans/gather.h"

namespace ext::cpu {

// The longest index that becomes a pattern of offsets, which must fit in L1 beside the data.
inline constexpr int64_t kMostPatternPlaces = 4096;

// The most bytes of the next plane that are prefetched. More would evict the current plane from L1.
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
  bool is_cold;  // whether the source is too large for the caches
};

// Copies as many of the leading planes as it can, and returns their number; the caller copies the
// rest. Returns 0 if a pattern would not pay, or if an index is outside the array.
int64_t gather_by_pattern(const PatternGather& gather);

}  // namespace ext::cpu
