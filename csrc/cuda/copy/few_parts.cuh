// The usual weave: a few aligned parts, with runs of one element. Each thread rearranges a vector
// of every part in registers, and shared memory only reorders the vectors so that accesses
// coalesce.
#pragma once

#include "cuda/copy/tile.cuh"

namespace ext::cuda {

// Rearranges one vector of each part into as many adjacent vectors of the whole, or back.
template <int kRun, bool kToWhole, int kGranule, int kParts>
__device__ __forceinline__ void rearrange(const Granules<kGranule> (&from)[kParts],
                                          Granules<kGranule> (&to)[kParts]) {
  constexpr int kPerVector = kVectorBytes / kGranule, kPerRun = kRun / kGranule;
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
#pragma unroll
    for (int i = 0; i < kPerVector; ++i) {
      const int woven = (i / kPerRun * kParts + part) * kPerRun + i % kPerRun;
      if constexpr (kToWhole) {
        to[woven / kPerVector].set(woven % kPerVector, from[part].get(i));
      } else {
        to[part].set(i, from[woven / kPerVector].get(woven % kPerVector));
      }
    }
  }
}

template <int kRun, int kParts, bool kToWhole, class Table>
__global__ void __launch_bounds__(kThreads)
    weave_few_parts(const __grid_constant__ Tiling tiling,
                    const __grid_constant__ Walk<uint64_t, kUsualRank> repeats,
                    const __grid_constant__ Table table) {
  constexpr int kRowsPerThread = kVectorBytes / kRun;
  constexpr int kThreadStride = kParts | 1;  // odd, which avoids bank conflicts
  __shared__ Vector<uint32_t> image[kThreads * kThreadStride];
  const Tile<kToWhole, Table> tile(tiling, repeats, table);
  const int thread = threadIdx.x, threads = tile.rows / kRowsPerThread;
  const auto part_start = [&](int part) { return tile.part_at(part, /*outer=*/0); };
  const auto coalesced = [&](int k) { return k * kThreads + thread; };
  const auto image_of = [&](int vector) -> Vector<uint32_t>& {
    return image[vector + vector / kParts * (kThreadStride - kParts)];
  };

  Granules<lesser(kRun, 4)> parts[kParts], whole[kParts];
  if constexpr (kToWhole) {
    if (thread < threads) {
#pragma unroll
      for (int k = 0; k < kParts; ++k) {
        parts[k].words = load<Vector<uint32_t>>(part_start(k) + thread * kVectorBytes);
      }
      rearrange<kRun, kToWhole>(parts, whole);
#pragma unroll
      for (int k = 0; k < kParts; ++k) image[thread * kThreadStride + k] = whole[k].words;
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kParts; ++k) {
      if (coalesced(k) < threads * kParts)
        store(tile.whole + coalesced(k) * kVectorBytes, image_of(coalesced(k)));
    }
  } else {
#pragma unroll
    for (int k = 0; k < kParts; ++k) {
      if (coalesced(k) >= threads * kParts) continue;
      whole[k].words = load<Vector<uint32_t>>(tile.whole + coalesced(k) * kVectorBytes);
    }
#pragma unroll
    for (int k = 0; k < kParts; ++k) image_of(coalesced(k)) = whole[k].words;
    __syncthreads();
    if (thread < threads) {
#pragma unroll
      for (int k = 0; k < kParts; ++k) whole[k].words = image[thread * kThreadStride + k];
      rearrange<kRun, kToWhole>(whole, parts);
#pragma unroll
      for (int k = 0; k < kParts; ++k) store(part_start(k) + thread * kVectorBytes, parts[k].words);
    }
  }

  // The last rows, which are too few to fill a vector, are copied one run to a thread.
  const int row = threads * kRowsPerThread + thread / kParts, part = thread % kParts;
  if (row >= tile.rows) return;
  char* const in_whole = tile.whole + (row * kParts + part) * kRun;
  char* const in_part = part_start(part) + row * kRun;
  store(kToWhole ? in_whole : in_part, load<Word<kRun>>(kToWhole ? in_part : in_whole));
}

// Needs a tiling that has_few_parts. `repeats` is what plan_tiles left of the Transfer.
template <class Table, int kParts = 2>
void copy_few_parts(const Tiling& tiling, const Transfer& repeats, const Table& table,
                    Queue queue) {
  if constexpr (kParts < kMostFewParts) {
    if (tiling.parts.total > kParts)
      return copy_few_parts<Table, kParts + 1>(tiling, repeats, table, queue);
  }
  with_access<kLongestFewPartsRun>(tiling.run.tile, [&](auto run) {
    constexpr int kRun = decltype(run)::value;
    launch(queue,
           tiling.to_whole ? weave_few_parts<kRun, kParts, true, Table>
                           : weave_few_parts<kRun, kParts, false, Table>,
           tiling.tiles() * repeats.runs(), tiling,
           Walk<uint64_t, kUsualRank>(repeats, repeats.run), table);
  });
}

}  // namespace ext::cuda
