// Chooses the loops of a gather or scatter, from its sizes and strides. gather_runs.cpp explains
// the terms, and runs what was chosen. `item` is always the plan's item after fold_into.
#pragma once

#include "common/box.h"
#include "plans/gather.h"

namespace ext::cpu {

// The most entries in a list of offsets. The list must fit in L1 beside the data.
inline constexpr int64_t kMostListed = 512;

// A place is copied through this many planes at a time. Fewer would not repay the call, and more
// would leave L1 before the next place uses their cache lines.
inline constexpr int64_t kLeastPlanesInColumn = 48, kMostPlanesInColumn = 128;

// Folded loops go over this many runs at a time, whose cache lines must stay in L1 meanwhile.
inline constexpr int64_t kRunsPerFoldedPass = 128;

// How many places ahead short runs are prefetched: enough to keep a core's memory queue full.
inline constexpr int64_t kPlacesAhead = 48;

enum class LineLoop {
  kReused,  // computes a line's offsets once, and applies them to every plane
  kDirect,  // copies a run of 1, 2, 4, 8 or 16 bytes as soon as its index is read
  kListed,  // collects offsets from successive lines in a list, and uses each once
};

struct RunChoice {
  LineLoop loop;
  int64_t capacity;   // of the list
  bool is_cold;       // whether the data is too large for the caches
  bool splits_lines;  // whether several threads may work on one line
};

// Selects the stride of an Axis that applies to the grid. With `!gathers` it selects the array's.
constexpr int64_t Axis::* grid_side(bool gathers) {
  return gathers ? &Axis::dst_stride : &Axis::src_stride;
}

inline int64_t count_steps(const Box& box) {
  int64_t steps = 1;
  for (int d = 0; d < box.rank; ++d) steps *= box.axes[d].size;
  return steps;
}

// The loops around an item's run. The innermost of `outer` supplies the planes. If there is none,
// lines follow each other row by row.
struct ItemLoops {
  Box outer, folded;
};

// Whether copy_by_runs is faster than the segment copy.
bool suits_run_loops(const GatherPlan& plan, const Box& item);

// Among the innermost loops that hold few runs, and the one around them, picks the longest for the
// planes. The loops inside it are folded.
void fold_short_loops(const GatherPlan& plan, const Box& item, ItemLoops& nest);

RunChoice choose_line_loop(const GatherPlan& plan, const Box& item, const ItemLoops& nest);

// Whether a list of `count` places is best copied place by place, through a stretch of planes.
bool suits_columns(int64_t count, Axis planes, int64_t run);

}  // namespace ext::cpu
