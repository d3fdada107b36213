// The segment copy on a GPU; plans/segments.h explains its terms. It is a direct copy over the
// grid: each thread works out its row and place, asks the map for that place's partner, and copies
// one unit between the two. A thread looks up each place on its own, so the lengths of segments are
// not used.
#pragma once

#include "cuda/copy/direct_copy.cuh"
#include "plans/segments.h"

namespace ext::cuda {

// The Ends of a segment copy; see copy_units. The first selector gives the row of the grid, and the
// second gives the place.
template <class Map>
struct SegmentEnds {
  Fill fill;
  char* grid;
  bool to_grid;
  Map map;

  template <class Index>
  __device__ __forceinline__ Addresses resolve(const Place<Index>& place) const {
    int64_t hint = 0;
    char* const partner = map.segment_at(place.selected, place.second_selected, hint).partner;
    if (to_grid) return {grid + place.dst, partner ? partner + place.src : nullptr};
    return partner ? Addresses{partner + place.dst, grid + place.src} : Addresses{};
  }

  template <class AnyWalk>
  __device__ __forceinline__ auto for_block(const AnyWalk& walk) const {
    using BlockMap = decltype(cuda::for_block(map, walk));
    return SegmentEnds<BlockMap>{{}, grid, to_grid, cuda::for_block(map, walk)};
  }
};

// `partner_bits` gives the partners' alignment. It is the bitwise OR of every address that the map
// can return, or of the base and strides from which the map computes them. The grid must not be
// empty.
template <class Map>
void copy_segments(const SegmentPlan& plan, const Map& map, uint64_t partner_bits, Queue queue) {
  const auto side = plan.to_grid ? &Axis::dst_stride : &Axis::src_stride;
  const auto axis_of = [side](Extent extent) {
    Axis axis{extent.size, 0, 0};
    axis.*side = extent.stride;
    return axis;
  };
  Transfer transfer(plan.item);
  transfer.add_selector(axis_of(plan.rows), side);
  transfer.add_second_selector(axis_of(plan.places), side);
  const SegmentEnds<Map> ends{plan.fill, plan.grid(), plan.to_grid, map};
  copy_directly(transfer, ends, address_bits(ends.grid) | partner_bits, queue);
}

template <class Map>
__global__ void __launch_bounds__(kThreads) mark_places(const __grid_constant__ Map map, bool* mask,
                                                        int64_t count, Divisor<uint64_t> places) {
  const int64_t first = int64_t{blockIdx.x} * kBlockItems + threadIdx.x;
  int64_t hint = 0;
  for (int64_t at = first; at < lesser(first + kBlockItems, count); at += kThreads) {
    uint64_t row = at;
    const int64_t place = places.split(row);
    mask[at] = map.segment_at(row, place, hint).partner != nullptr;
  }
}

// Writes a contiguous mask that is true where a place has a partner. The mask must not be empty.
template <class Map>
void mark_segments(bool* mask, int64_t rows, int64_t places, const Map& map, Queue queue) {
  launch(queue, mark_places<Map>, divide_up(rows * places, kBlockItems), map, mask, rows * places,
         Divisor<uint64_t>(places));
}

}  // namespace ext::cuda
