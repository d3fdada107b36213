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

// A row of the whole, as kColumns runs of one length. If kSplit is 0, each column is a part.
// Otherwise there are two parts, of which the first has kSplit columns, as RGB has beside alpha. A
// thread takes as many adjacent vectors from a part as that part has columns.
template <int kColumns, int kSplit = 0>
struct Columns {
  static constexpr int kCount = kColumns;

  // The first column, and the number of columns, of the part that has `column`.
  EXT_PORTABLE static int first(int column) {
    return kSplit == 0 ? column : (column < kSplit ? 0 : kSplit);
  }
  EXT_PORTABLE static int width(int column) {
    return kSplit == 0 ? 1 : (column < kSplit ? kSplit : kColumns - kSplit);
  }

  // How many of its own part's runs precede the run at `row` and `column`.
  EXT_PORTABLE static int in_part(int row, int column) {
    return row * width(column) + column - first(column);
  }
};

// Interleaves a thread's vectors of the parts into as many adjacent vectors of the whole, or does
// the reverse if kToWhole is false.
template <int kRun, class Row, bool kToWhole, int kGranule>
__device__ __forceinline__ void rearrange(const Granules<kGranule> (&from)[Row::kCount],
                                          Granules<kGranule> (&to)[Row::kCount]) {
  constexpr int kPerVector = kVectorBytes / kGranule, kPerRun = kRun / kGranule;
#pragma unroll
  for (int column = 0; column < Row::kCount; ++column) {
#pragma unroll
    for (int i = 0; i < kPerVector; ++i) {
      const int row = i / kPerRun;
      const int woven = (row * Row::kCount + column) * kPerRun + i % kPerRun;
      const int apart =
          Row::first(column) * kPerVector + Row::in_part(row, column) * kPerRun + i % kPerRun;
      const int source = kToWhole ? apart : woven, target = kToWhole ? woven : apart;
      to[target / kPerVector].set(target % kPerVector,
                                  from[source / kPerVector].get(source % kPerVector));
    }
  }
}

// Copies a block's `rows`, which start at `first_row` in the whole, and at part_start(column) in
// the part that has that column. Every thread of the block must call this function.
template <int kRun, class Row, bool kToWhole, class PartStart>
__device__ __forceinline__ void weave_in_registers(char* first_row, int rows,
                                                   const PartStart& part_start) {
  constexpr int kColumns = Row::kCount, kRowsPerThread = kVectorBytes / kRun;
  constexpr int kThreadStride = kColumns | 1;  // odd, which avoids bank conflicts
  __shared__ Vector<uint32_t> image[kThreads * kThreadStride];
  const int thread = threadIdx.x, threads = rows / kRowsPerThread;
  const auto own_vector = [&](int k) {
    return part_start(k) + Row::in_part(thread, k) * kVectorBytes;
  };
  const auto coalesced = [&](int k) { return k * kThreads + thread; };
  const auto image_of = [&](int vector) -> Vector<uint32_t>& {
    return image[vector + vector / kColumns * (kThreadStride - kColumns)];
  };

  Granules<lesser(kRun, 4)> parts[kColumns], whole[kColumns];
  if constexpr (kToWhole) {
    if (thread < threads) {
#pragma unroll
      for (int k = 0; k < kColumns; ++k) parts[k].words = load<Vector<uint32_t>>(own_vector(k));
      rearrange<kRun, Row, kToWhole>(parts, whole);
#pragma unroll
      for (int k = 0; k < kColumns; ++k) image[thread * kThreadStride + k] = whole[k].words;
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kColumns; ++k) {
      if (coalesced(k) < threads * kColumns)
        store(first_row + coalesced(k) * kVectorBytes, image_of(coalesced(k)));
    }
  } else {
#pragma unroll
    for (int k = 0; k < kColumns; ++k) {
      if (coalesced(k) >= threads * kColumns) continue;
      whole[k].words = load<Vector<uint32_t>>(first_row + coalesced(k) * kVectorBytes);
    }
#pragma unroll
    for (int k = 0; k < kColumns; ++k) image_of(coalesced(k)) = whole[k].words;
    __syncthreads();
    if (thread < threads) {
#pragma unroll
      for (int k = 0; k < kColumns; ++k) whole[k].words = image[thread * kThreadStride + k];
      rearrange<kRun, Row, kToWhole>(whole, parts);
#pragma unroll
      for (int k = 0; k < kColumns; ++k) store(own_vector(k), parts[k].words);
    }
  }

  // The last rows may be too few to fill a vector of each part. Each thread copies one run of
  // those.
  const int row = threads * kRowsPerThread + thread / kColumns, column = thread % kColumns;
  if (row >= rows) return;
  char* const in_whole = first_row + (row * kColumns + column) * kRun;
  char* const in_part = part_start(column) + Row::in_part(row, column) * kRun;
  store(kToWhole ? in_whole : in_part, load<Word<kRun>>(kToWhole ? in_part : in_whole));
}

template <int kRun, int kParts, bool kToWhole, class Table>
__global__ void __launch_bounds__(kThreads)
    weave_few_parts(const __grid_constant__ Tiling tiling,
                    const __grid_constant__ Walk<uint64_t, kUsualRank> repeats,
                    const __grid_constant__ Table table) {
  const Tile<kToWhole, Table> tile(tiling, repeats, table);
  weave_in_registers<kRun, Columns<kParts>, kToWhole>(
      tile.whole, tile.rows, [&](int part) { return tile.part_at(part, /*outer=*/0); });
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
