// The loops of a strided copy, reordered and merged on the host for a CPU or CUDA kernel.
#pragma once

#include <algorithm>

#include "plans/copy.h"

namespace ext {

// A rectangular piece of a copy: nested loops, outermost first, around a run of adjacent bytes.
struct Box {
  int rank = 0;
  Axis axes[kMaxRank];
  int64_t run;

  // Inserts an axis, keeping the axes sorted by falling destination stride.
  void add(Axis axis) {
    if (axis.size == 1) return;
    int at = rank++;
    for (; at > 0 && axes[at - 1].dst_stride < axis.dst_stride; --at) axes[at] = axes[at - 1];
    axes[at] = axis;
  }

  // Joins axes that are adjacent on both sides, and grows the run as far as it goes.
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

  // With no axis left, returns a loop of one step.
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
