// The copy for any layout: each thread loads a few units and stores them as they are. A unit is
// the widest access, of up to 16 bytes, that every address is aligned to.
#pragma once

#include "cuda/copy/vector.cuh"
#include "cuda/copy/walk.cuh"

namespace ext::cuda {

// A null `dst` skips the unit, and a null `src` reads as the Ends' `fill`, or else as zeros.
struct Addresses {
  char* dst;
  const char* src;
};

// `Ends` knows where the copy's two ends, source and destination, are in memory:
// `ends.resolve(place)` turns a unit's offsets into its Addresses.
template <class Unit, class Index, int kRank, class Ends>
__global__ void __launch_bounds__(kThreads)
    copy_units(const __grid_constant__ Walk<Index, kRank> walk, const __grid_constant__ Ends ends) {
  const Index first = Index{blockIdx.x} * kBlockItems + threadIdx.x;
  Place<Index> places[kItems];
  walk.locate(first, places);

  Addresses addresses[kItems];
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    addresses[k] = first + k * kThreads < walk.items ? ends.resolve(places[k]) : Addresses{};
  }
  Unit units[kItems], fill = {};
  if constexpr (requires { ends.fill; }) fill = load_element<Unit>(ends.fill.bytes);
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    units[k] = addresses[k].src ? load<Unit>(addresses[k].src) : fill;
  }
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    if (addresses[k].dst) store(addresses[k].dst, units[k]);
  }
}

template <class Unit, class Index, int kRank, class Ends>
void launch_copy(const Walk<Index, kRank>& walk, const Ends& ends, Queue queue) {
  launch(queue, copy_units<Unit, Index, kRank, Ends>, divide_up(walk.items, kBlockItems), walk,
         ends);
}

// `base_bits` is the bitwise OR of all that `ends` may add to an offset, and so gives its
// alignment.
template <class Ends>
void copy_directly(const Transfer& transfer, const Ends& ends, uint64_t base_bits, Queue queue) {
  const int unit = widest_access(base_bits | transfer.stride_bits() | transfer.run);
  with_walk(transfer, unit, [&](const auto& walk) {
    with_access<kVectorBytes>(
        unit, [&](auto bytes) { launch_copy<Word<decltype(bytes)::value>>(walk, ends, queue); });
  });
}

}  // namespace ext::cuda
