// The serial loops of array_gather and array_scatter.
#pragma once

#include <cstdint>

#include "cpu/copy/loops.h"

namespace ext::cpu {

// What one step of shuffle_window reads, and the most that it writes.
inline constexpr int kWindowBytes = 2 * kLaneBytes;

struct GatherLoops {
  // Copies a run of a cache line or more for each entry of `list`, in order.
  void (*copy_lines)(char* dst, const char* src, const RunOffsets* list, int64_t count, int64_t run,
                     bool prefetches);
  // At each step, packs the words of 1, 2, 4 or 8 bytes at `offsets` side by side, and prefetches
  // the first `prefetched` bytes of the next step's source.
  void (*pack_words)(char* dst, const char* src, Axis steps, const uint32_t* offsets, int64_t count,
                     int64_t width, int64_t prefetched);
  // At each step, byte i of the destination is byte `picks[i]` of a window of the source. It writes
  // whole lanes, and so may reach into the next step. Null without a byte shuffle.
  void (*shuffle_window)(char* dst, const char* src, Axis steps, const uint8_t* picks);

  static const GatherLoops baseline, avx2, avx512;
};

}  // namespace ext::cpu
