// BoxLoop::kSmallBlocks: reorders the runs within many blocks, each too small to transpose alone.
#pragma once

#include <cstdint>

#include "common/box.h"
#include "cpu/copy/strategy.h"

namespace ext::cpu {

class SmallBlocks {
 public:
  // Removes from `box` the axis that steps from block to block, and all axes inside it.
  void take_axes(Box& box, int blocks_axis);

  void copy(char* dst, const char* src) const;

 private:
  int64_t run_;
  int64_t dst_runs_, src_runs_;  // in one block
  Axis blocks_;
  uint8_t sources_[kMostBlockRuns];  // for each run of a destination block, the source's run
};

}  // namespace ext::cpu
