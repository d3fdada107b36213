// The nested loops of a strided copy. The host sorts and merges them, so that a CPU or CUDA kernel
// runs as few loops as possible around as long a contiguous run of bytes as possible.
#pragma once

#include <algorithm>

#include "plans/copy.h"

namespace ext {

// A rectangular piece of a copy: nested loops, outermost first, around a run of `run` bytes that
// are contiguous in both the source and the destination.
struct Box {
  int rank = 0;
  Axis axes[kMaxRank];
  int64_t run;

  // Inserts an axis, keeping the axes sorted from the largest destination stride to the smallest.
  void add(Axis axis) {
    if (axis.size == 1) return;
    int at = rank++;
    for (; at > 0 && axes[at - 1].dst_stride < axis.dst_stride; --at) axes[at] = axes[at - 1];
    axes[at] = axis;
  }

  // Coalesces neighbouring axes where both the source and the destination allow it. If the
  // innermost axis is then contiguous in both, it becomes part of the run.
  void merge() {
    int kept = 0;
    for (int d = 0; d < rank; ++d) {
      Axis axis = axes[d];
      if (kept > 0 && axes[kept - 1].dst_stride == axis.size * axis.dst_stride &&
          axes[kept - 1].src_stride == axis.size * axis.src_stride) {
        axis.size *= axes[--kept].size;
      }
      axes[kept++] = axis;
    }
    rank = kept;
    if (rank > 0 && axes[rank - 1].dst_stride == run && axes[rank - 1].src_stride == run) {
      run *= axes[--rank].size;
    }
  }

  // Removes an axis and returns it.
  Axis take(int d) {
    const Axis axis = axes[d];
    std::copy(axes + d + 1, axes + rank--, axes + d);
    return axis;
  }

  // Removes the innermost axis and returns it. If there is none, returns an axis of size 1.
  Axis take_innermost() { return rank > 0 ? axes[--rank] : Axis{1, 0, 0}; }

  // Calls visit(dst, src) at each step of the loops.
  template <class Visit>
  void for_each(char* dst, const char* src, const Visit& visit, int d = 0) const {
    if (d == rank) return visit(dst, src);
    for (int64_t i = 0; i < axes[d].size; ++i) {
      for_each(dst + i * axes[d].dst_stride, src + i * axes[d].src_stride, visit, d + 1);
    }
  }
};

}  // namespace ext
