// The single-threaded loops of array_gather and array_scatter, compiled for each instruction set.
#pragma once

#include <cstdint>

#include "cpu/copy/loops.h"
#include "plans/gather.h"

namespace ext::cpu {

// A loop over single elements reads this many indices before it writes any of their places, because
// a processor may hold back a load until it knows the address of each earlier store. More would not
// fit in registers.
inline constexpr int kPlacesInGroup = 8;

// One step of shuffle_window reads this many bytes, and writes at most as many.
inline constexpr int kWindowBytes = 2 * kLaneBytes;

struct GatherLoops {
  // Whether the first `count` entries of `index` are all in [0, slots).
  bool (*are_slots)(Integers index, int64_t count, int64_t slots);
  // Copies `run` bytes for each entry of `list`, in order, and prefetches later entries. `run` is
  // at least a cache line.
  void (*stream_lines)(char* dst, const char* src, const RunOffsets* list, int64_t count,
                       int64_t run);
  // At each step, loads `width` bytes (1, 2, 4 or 8) from each of `offsets` and stores them
  // contiguously.
  void (*pack_words)(char* dst, const char* src, Axis steps, const uint32_t* offsets, int64_t count,
                     int64_t width);
  // At each step, sets byte i of the destination to byte `picks[i]` of the source. It stores whole
  // 16-byte vectors, which may reach into the next step's destination. This pointer is null if the
  // instruction set has no byte shuffle.
  void (*shuffle_window)(char* dst, const char* src, Axis steps, const uint8_t* picks);

  static const GatherLoops baseline, avx2, avx512;
};

}  // namespace ext::cpu
