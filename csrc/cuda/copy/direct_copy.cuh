// The direct copy, which works for any layout and uses no shared memory.
//
// The copy is split into units. A unit is the widest access, of up to 16 bytes, to which every
// address, stride and contiguous run is aligned: contiguous rows of six floats move in units of 8
// bytes. Each thread computes the addresses of kItems units, loads them all, and then stores them
// all, so that its loads are in flight together.
#pragma once

#include "cuda/copy/vector.cuh"
#include "cuda/copy/walk.cuh"

namespace ext::cuda {

// Where one unit is copied to and from. If `dst` is null, nothing is stored. If `src` is null, the
// value stored is the `fill` member of the Ends, or zeros if there is no such member.
struct Addresses {
  char* dst;
  const char* src;
};

// Loads all of a thread's units, and then stores them all.
template <class Unit>
__device__ __forceinline__ void move_units(const Addresses (&addresses)[kItems], Unit fill = {}) {
  Unit units[kItems];
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    units[k] = addresses[k].src ? load<Unit>(addresses[k].src) : fill;
  }
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    if (addresses[k].dst) store(addresses[k].dst, units[k]);
  }
}

// A lookup that many threads would repeat can be done once by their block. Ends or a segment map
// that want this have a method `for_block(walk)`, which every thread calls, and whose result takes
// their place in that block.
template <class Lookup, class AnyWalk>
__device__ __forceinline__ decltype(auto) for_block(const Lookup& lookup, const AnyWalk& walk) {
  if constexpr (requires { lookup.for_block(walk); }) {
    return lookup.for_block(walk);
  } else {
    return lookup;
  }
}

// `walk` gives each unit's byte offsets. `Ends` is a struct, supplied by the operator, that knows
// where the two ends of the copy, its source and its destination, are in memory:
// `ends.resolve(place)` turns the offsets into Addresses, for example by looking up an input's
// pointer or a row's index.
template <class Unit, class Index, int kRank, class Ends>
__global__ void __launch_bounds__(kThreads)
    copy_units(const __grid_constant__ Walk<Index, kRank> walk, const __grid_constant__ Ends ends) {
  const auto& own_ends = for_block(ends, walk);
  const Index first = Index{blockIdx.x} * kBlockItems + threadIdx.x;
  Place<Index> places[kItems];
  walk.locate(first, places);

  Addresses addresses[kItems];
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    addresses[k] = first + k * kThreads < walk.items ? own_ends.resolve(places[k]) : Addresses{};
  }
  Unit fill = {};
  if constexpr (requires { ends.fill; }) fill = load_element<Unit>(ends.fill.bytes);
  move_units(addresses, fill);
}

template <class Unit, class Index, int kRank, class Ends>
void launch_copy(const Walk<Index, kRank>& walk, const Ends& ends, Queue queue) {
  launch(queue, copy_units<Unit, Index, kRank, Ends>, divide_up(walk.items, kBlockItems), walk,
         ends);
}

// `base_bits` is the bitwise OR of every pointer and stride that `ends` may add to an offset. Its
// lowest set bit limits the size of a unit.
template <class Ends>
void copy_directly(const Transfer& transfer, const Ends& ends, uint64_t base_bits, Queue queue) {
  const int unit = widest_access(base_bits | transfer.stride_bits() | transfer.run);
  with_walk(transfer, unit, [&](const auto& walk) {
    with_access<kVectorBytes>(
        unit, [&](auto bytes) { launch_copy<Word<decltype(bytes)::value>>(walk, ends, queue); });
  });
}

}  // namespace ext::cuda
