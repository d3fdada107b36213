// The single-threaded loops of array_gather's gradient, compiled for each instruction set.
// gather_sum.cpp explains the terms, and picks the loop.
#pragma once

#include <cstdint>

#include "cpu/copy/loops.h"
#include "plans/gather.h"

namespace ext::cpu {

// The vector loops take this many adjacent 16-bit terms at a time, or a multiple of that.
inline constexpr int kNarrowGroup = 8;

// The places of a row that name `slot` are `first`, next[first], and so on up to a -1.
struct Chain {
  int64_t slot, first;
};

// Each `type` is that of the terms.
struct SumLoops {
  // Adds each listed run of floats or doubles to its sums, in order, as add_to_slots describes.
  bool (*add_runs)(char* sums, const char* terms, const RunOffsets* list, int64_t count,
                   int64_t run, bool is_double);
  // Adds the terms of lines [begin, end) one by one. `sums` holds just those lines, as doubles if
  // the terms are, and otherwise as floats.
  void (*add_elements)(char* sums, const SlotSumPlan& plan, int64_t begin, int64_t end,
                       ElementType type);
  // Rounds floats to float16 or bfloat16.
  void (*round_sums)(char* dst, const float* sums, int64_t count, ElementType type);
  // Writes the rounded sum of each chain's 16-bit terms. `sums` and `terms` are those of one line.
  void (*sum_chains)(char* sums, const char* terms, const SlotSumPlan& plan, const Chain* chains,
                     int64_t count, const int64_t* next, ElementType type);

  static const SumLoops baseline, avx2, avx512;
};

}  // namespace ext::cpu
