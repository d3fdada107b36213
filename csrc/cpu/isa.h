// The serial hot loops. cpu/simd builds one table of them per instruction set.
#pragma once

#include <cstdint>

#include "plans/range.h"
#include "plans/ranges.h"
#include "plans/shard.h"

namespace ext::cpu {

inline constexpr int kCacheLine = 64;

// What the narrowest vector holds, on every instruction set.
inline constexpr int64_t kLeastVectorBytes = 16;

// Row r of `whole` holds run r of every part, side by side; a part holds its runs end to end.
struct Weave {
  char* const* parts;
  int64_t part_offset;  // added to each pointer in `parts`
  int64_t count;
  char* whole;
  int64_t pitch;  // bytes from one row of `whole` to the next
  int64_t rows;
  int64_t run;  // bytes
};

// Where one run lies, from the start of each side.
struct RunOffsets {
  int64_t dst, src;
};

using CastLoop = void (*)(char* dst, const char* src, int64_t count);

struct Loops {
  const char* isa;
  void (*interleave)(const Weave&);    // parts to whole
  void (*deinterleave)(const Weave&);  // whole to parts
  void (*copy_runs)(char* dst, const char* src, Axis outer, Axis inner, int64_t run);
  // The same for data that is not in cache. Needs runs of a cache line or more.
  void (*stream_runs)(char* dst, const char* src, Axis outer, Axis inner, int64_t run);
  // Copies `runs.size` runs, by repeating the list with the strides of `runs` between its starts.
  void (*copy_listed)(char* dst, const char* src, Axis runs, const RunOffsets* list, int64_t listed,
                      int64_t run);
  // Fills each row with one run. Needs a run of 1, 2, 4, 8 or 16 bytes, and rows of two runs and
  // 8 bytes or more.
  void (*repeat_runs)(char* dst, const char* src, Axis rows, int64_t row_bytes, int64_t run);
  CastLoop (*find_cast)(ElementType from, ElementType to);  // of which one promotes to the other
  void (*fill_range)(const RangePlan&, int64_t begin, int64_t end);
  // Sums the lengths from row `begin` on into the offsets after it, and returns the total.
  uint64_t (*scan_rows)(const RangesPlan&, int64_t begin, int64_t end);
  void (*fill_rows)(const RangesPlan&, int64_t first_row, int64_t begin, int64_t end);
  // `out` may be `ids`. Marks foreign ids if `foreign` is not null; else false if one is invalid.
  bool (*shard_ids)(char* out, bool* foreign, const char* ids, int64_t count, int64_t width,
                    const ShardRule&);
};

namespace baseline {
extern const Loops kLoops;
}
namespace avx2 {
extern const Loops kLoops;
}
namespace avx512 {
extern const Loops kLoops;
}

// The widest table that both the processor and ATEN_CPU_CAPABILITY allow.
const Loops& loops();

}  // namespace ext::cpu
