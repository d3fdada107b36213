// Copies the usual kind of weave (see tiling.cuh): 2 to 8 aligned parts with runs of 1, 2, 4 or 8
// bytes, as in a stack on the last dim.
//
// Each thread loads one 16-byte vector from every part, and interleaves them in registers. For two
// parts of floats:
//
//     a0 a1 a2 a3, b0 b1 b2 b3   ->   a0 b0 a1 b1, a2 b2 a3 b3
//
// A thread then holds adjacent vectors of the whole, but stores coalesce only if adjacent threads
// hold adjacent vectors. So the threads exchange vectors through shared memory before they store
// them. A copy from the whole to the parts takes the same steps in reverse.
#pragma once

#include "cuda/copy/tile.cuh"

namespace ext::cuda {

// Interleaves one vector from each part into kParts adjacent vectors of the whole, or does the
// reverse if kToWhole is false.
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

  // The last rows may be too few to fill a vector of each part. Each thread copies one run of
  // those.
  const int row = threads * kRowsPerThread + thread / kParts, part = thread % kParts;
  if (row >= tile.rows) return;
  char* const in_whole = tile.whole + (row * kParts + part) * kRun;
  char* const in_part = part_start(part) + row * kRun;
  store(kToWhole ? in_whole : in_part, load<Word<kRun>>(kToWhole ? in_part : in_whole));
}

// `tiling.has_few_parts` must be set. `repeats` holds the axes that plan_tiles left in the
// Transfer. The recursion turns the number of parts into a template argument.
template <class Table, int kParts = 2>
void copy_few_parts(const Tiling& tiling, const Transfer& repeats, const Table& table,
                    Queue queue) {
  if constexpr (kParts < kMaxFewParts) {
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
