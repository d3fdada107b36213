// A copy between two layouts whose loops are chosen once, and run for any number of addresses.
#pragma once

#include <span>

#include "common/box.h"
#include "cpu/copy/small_blocks.h"
#include "cpu/isa.h"

namespace ext::cpu {

// A CopyPlan without its pointers, borrowed from wherever its arrays live.
struct CopyLayout {
  std::span<const int64_t> sizes;
  int64_t width;
  const int64_t* dst_strides;
  const int64_t* src_strides;
  int64_t job_bytes;  // of the whole operator call, which tells whether it runs from cache
};

// Gives `box` the fewest loops, and the longest run, that cover `layout`.
void fold_into(Box& box, const CopyLayout& layout);

class BoxCopy {
 public:
  explicit BoxCopy(const CopyLayout& layout);

  void operator()(char* dst, const char* src) const;

 private:
  // Enough to hide the loop around the list, few enough to be made quickly and stay in L1.
  static constexpr int64_t kMostListedRuns = 128;

  enum class Method { kOneRun, kRuns, kStreamed, kRepeated, kTransposed, kSmallBlocks, kListed };

  bool choose_transposition();
  void list_runs();
  void copy_innermost(char* dst, const char* src) const;

  Box box_;  // the loops that are left around the method's own
  Method method_;
  Axis outer_, inner_;
  SmallBlocks small_blocks_;
  int64_t listed_;
  RunOffsets offsets_[kMostListedRuns];
};

}  // namespace ext::cpu
