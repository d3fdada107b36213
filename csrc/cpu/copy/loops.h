// The copy engine's serial loops. strategy.h says when each is used.
#pragma once

#include <cstdint>

#include "cpu/copy/strategy.h"
#include "cpu/isa.h"

namespace ext::cpu {

// The byte offsets of one run in the destination and in the source.
struct RunOffsets {
  int64_t dst, src;
};

using CastLoop = void (*)(char* dst, const char* src, int64_t count);

// Copies a run for each step of two nested loops.
using RunsLoop = void (*)(char* dst, const char* src, Axis outer, Axis inner, int64_t run);

struct CopyLoops {
  void (*weave_to_whole)(const Weave&, WeaveChoice);
  void (*weave_to_parts)(const Weave&, WeaveChoice);
  RunsLoop copy_runs;
  RunsLoop pack_runs;    // needs runs of 1, 2, 4 or 8 bytes, 2 to 4 runs apart in the source
  RunsLoop stream_runs;  // needs runs of a cache line or more
  void (*copy_non_temporal)(char* dst, const char* src, int64_t bytes);  // needs a StoreFence
  // Copies `runs.size` runs in total. It goes through the `listed` offsets repeatedly, and advances
  // both pointers by the strides of `runs` after each pass.
  void (*copy_listed)(char* dst, const char* src, Axis runs, const RunOffsets* list, int64_t listed,
                      int64_t run);
  // Fills each row with copies of one run, which must have 1, 2, 4, 8 or 16 bytes. A row must hold
  // at least two runs, and at least 8 bytes.
  void (*repeat_runs)(char* dst, const char* src, Axis rows, int64_t row_bytes, int64_t run);
  // The source is contiguous along `rows`, and the destination along `columns`, in runs of 1, 2, 4
  // or 8 bytes. Each axis must span a cache line.
  void (*transpose_matrix)(char* dst, const char* src, Axis rows, Axis columns, bool prefetches);
  CastLoop (*find_cast)(ElementType from, ElementType to);  // needs promotes(from, to)

  static const CopyLoops baseline, avx2, avx512;
};

inline Processor this_processor() {
  const LoopTarget& target = loops();
#ifdef __x86_64__
  return {target.vector_bytes, target.has_byte_shuffle, __builtin_cpu_is("amd") != 0};
#else
  return {target.vector_bytes, target.has_byte_shuffle, false};
#endif
}

inline void copy_weave(const Weave& weave, bool to_whole) {
  const CopyLoops& table = loops<CopyLoops>();
  const WeaveChoice choice = choose_weave_loop(weave, this_processor());
  (to_whole ? table.weave_to_whole : table.weave_to_parts)(weave, choice);
}

}  // namespace ext::cpu
