// Turns the flat index of a work item into its source and destination offsets in a strided copy, as
// ATen's OffsetCalculator does.
//
// The host sorts and coalesces the copy's axes in a Transfer, and turns that into a Walk, which is
// passed to the kernel. A thread divides its index by each size in turn, innermost first, and
// multiplies the remainders by the strides. With sizes (2, 3), item 4 has the coordinates (1, 1).
#pragma once

#include <cuda_runtime.h>

#include "common/box.h"
#include "common/divisor.h"
#include "cuda/launch.cuh"

namespace ext::cuda {

// A strided copy, as the host plans it. One of its axes may be the selector, whose coordinate the
// kernel is given so that it can look something up, such as an input's pointer or a row's index. A
// segment copy has two selectors, for the row of its grid and for the place within the row.
struct Transfer : Box {
  static constexpr int kNoSelector = -1;
  int selector = kNoSelector, second_selector = kNoSelector;

  Transfer(const Shape& shape, int64_t width, const int64_t* dst_strides,
           const int64_t* src_strides) {
    run = width;
    for (int d = 0; d < shape.rank; ++d) add({shape.sizes[d], dst_strides[d], src_strides[d]});
    merge();
  }

  explicit Transfer(const CopyPlan& plan)
      : Transfer(plan.shape, plan.width, plan.dst_strides, plan.src_strides) {}

  // Inserts the selector among the axes, which stay ordered by their strides on `side`.
  void add_selector(Axis axis, int64_t Axis::* side) {
    if (axis.size > 1) selector = insert(axis, side);
  }

  // Must be called after add_selector. take() must not be called afterwards, because it does not
  // renumber the second selector.
  void add_second_selector(Axis axis, int64_t Axis::* side) {
    if (axis.size == 1) return;
    second_selector = insert(axis, side);
    selector += selector >= second_selector;
  }

  Axis take(int d) {
    selector = selector == d ? kNoSelector : selector - (selector > d);
    return Box::take(d);
  }

  int64_t runs() const {
    int64_t count = 1;
    for (int d = 0; d < rank; ++d) count *= axes[d].size;
    return count;
  }

  uint64_t stride_bits() const {
    uint64_t bits = 0;
    for (int d = 0; d < rank; ++d) bits |= axes[d].dst_stride | axes[d].src_stride;
    return bits;
  }

  // Whether every offset fits uint32, and every item's index is small enough for a 32-bit Divisor.
  bool fits_32_bits(int item_bytes) const {
    int64_t dst_end = run, src_end = run;
    for (int d = 0; d < rank; ++d) {
      dst_end += (axes[d].size - 1) * axes[d].dst_stride;
      src_end += (axes[d].size - 1) * axes[d].src_stride;
    }
    return std::max(dst_end, src_end) <= UINT32_MAX && runs() * (run / item_bytes) <= INT32_MAX;
  }

 private:
  int insert(Axis axis, int64_t Axis::* side) {
    int at = rank++;
    for (; at > 0 && axes[at - 1].*side < axis.*side; --at) axes[at] = axes[at - 1];
    axes[at] = axis;
    return at;
  }
};

// Where an item lies.
template <class Index>
struct Place {
  Index dst, src;                   // offsets in bytes
  Index selected, second_selected;  // the coordinates along the selectors
};

// The two capacities of Walk. A launch passes all of a Walk's dims, used or not, so common ranks
// get a short one.
inline constexpr int kUsualRank = 6, kAnyRank = kMaxRank;

// A Transfer in the form that a kernel reads. Each contiguous run is split into work items of
// `item_bytes`.
template <class Index, int kRank>
struct Walk {
  struct Dim {
    Divisor<Index> size;
    Index dst_stride, src_stride, selects, selects_second;
  };

  Index items;
  int rank = 0;
  Dim dims[kRank + 1];  // innermost first

  Walk(const Transfer& transfer, int64_t item_bytes)
      : items(static_cast<Index>(transfer.runs() * (transfer.run / item_bytes))) {
    const auto add = [&](Axis axis, bool selects, bool selects_second) {
      dims[rank++] = {Divisor<Index>(axis.size), static_cast<Index>(axis.dst_stride),
                      static_cast<Index>(axis.src_stride), selects, selects_second};
    };
    if (transfer.run > item_bytes)
      add({transfer.run / item_bytes, item_bytes, item_bytes}, false, false);
    for (int d = transfer.rank - 1; d >= 0; --d)
      add(transfer.axes[d], d == transfer.selector, d == transfer.second_selector);
  }

  // Computes the places of items `first`, `first + kThreads`, and so on. The place of an index past
  // the last item is meaningless, and must not be used.
  template <int kCount>
  __device__ __forceinline__ void locate(Index first, Place<Index> (&places)[kCount]) const {
    Index rest[kCount];
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      rest[k] = first + k * kThreads;
      places[k] = {};
    }
#pragma unroll 1
    for (int d = 0; d < rank; ++d) {
      const Dim dim = dims[d];
#pragma unroll
      for (int k = 0; k < kCount; ++k) {
        const Index coordinate = dim.size.split(rest[k]);
        places[k].dst += coordinate * dim.dst_stride;
        places[k].src += coordinate * dim.src_stride;
        places[k].selected += coordinate * dim.selects;
        places[k].second_selected += coordinate * dim.selects_second;
      }
    }
  }
};

// Calls visit(walk) with the cheapest Walk that can hold `transfer`.
template <class Visit>
void with_walk(const Transfer& transfer, int item_bytes, const Visit& visit) {
  if (transfer.rank <= kUsualRank && transfer.fits_32_bits(item_bytes)) {
    visit(Walk<uint32_t, kUsualRank>(transfer, item_bytes));
  } else {
    visit(Walk<uint64_t, kAnyRank>(transfer, item_bytes));
  }
}

}  // namespace ext::cuda
