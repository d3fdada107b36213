// Reorders the runs within each of many blocks that are too small to be transposed alone.
#pragma once

#include <cstdint>

#include "common/box.h"

namespace ext::cpu {

// Two transpositions do it. The first makes a column of each place in a block, and the second
// takes the columns in their new order.
class SmallBlocks {
 public:
  // If the innermost loops of `box` are such blocks, takes them and the loop over the blocks.
  bool try_take(Box& box);

  void copy(char* dst, const char* src) const;

 private:
  static constexpr int64_t kMostRuns = 256;

  int64_t run_;
  int64_t dst_runs_, src_runs_;  // in one block
  Axis blocks_;
  uint8_t sources_[kMostRuns];  // of each run of the destination's block
};

}  // namespace ext::cpu
