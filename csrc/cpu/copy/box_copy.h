// A copy between two layouts that is set up once, and run for any number of addresses.
#pragma once

#include "common/box.h"
#include "cpu/copy/layout.h"
#include "cpu/copy/loops.h"
#include "cpu/copy/small_blocks.h"

namespace ext::cpu {

// Gives `box` the fewest loops, and the longest run, that cover `layout`.
void fold_into(Box& box, const CopyLayout& layout);

class BoxCopy {
 public:
  explicit BoxCopy(const CopyLayout& layout);

  void operator()(char* dst, const char* src) const;

 private:
  // Enough to amortize the loop around the list, few enough to build quickly and to stay in L1.
  static constexpr int64_t kMostListedRuns = 128;

  void list_runs();
  void copy_innermost(char* dst, const char* src) const;

  Box box_;  // the outer loops, without the axes that `loop_` handles
  BoxLoop loop_;
  bool prefetches_;
  Axis outer_, inner_;
  SmallBlocks small_blocks_;
  int64_t listed_;
  RunOffsets offsets_[kMostListedRuns];
};

}  // namespace ext::cpu
