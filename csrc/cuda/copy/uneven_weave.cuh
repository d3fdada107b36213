// Copies a weave (see tiling.cuh) whose parts have runs of different lengths, as in a cat on the
// last dim. This is RGB and alpha:
//
//     part a   r0 g0 b0 r1 g1 b1        whole   r0 g0 b0 a0    row 0
//     part b   a0 a1                            r1 g1 b1 a1    row 1
//
// The parts and the whole are contiguous, and a block copies some rows of all the parts. It does so
// with the device code of an even weave: in registers (few_parts.cuh) for two aligned parts with
// three or four columns between them, and otherwise through a tile (tiled_copy.cuh).
#pragma once

#include "cuda/copy/few_parts.cuh"
#include "cuda/copy/tiled_copy.cuh"
#include "cuda/search.cuh"

namespace ext::cuda {

struct UnevenWeave {
  // With more parts, or longer rows, a tile would hold too little of each part to coalesce.
  static constexpr int kMostParts = 64, kLongestRow = kTileBytes / 4;

  struct Part {
    char* data;
    PartRuns runs;
    int accesses_end;  // how many vectors cover a tile's runs in this part and the earlier ones
  };

  char* whole;
  int64_t rows;
  int row_bytes = 0, count = 0, tile_rows = 0;
  Part parts[kMostParts];

  // The caller must keep within kMostParts and kLongestRow.
  void add(char* data, int run) {
    parts[count++] = {data, {run, Divisor<uint32_t>(run), mark_run_starts(run), row_bytes}, 0};
    row_bytes += run;
  }

  // Gives a tile that many rows. Returns false if it would need more accesses than a block has.
  bool lay_out(int rows_in_tile) {
    tile_rows = rows_in_tile;
    const auto accesses_to = [this](const char* data, int run) {
      const int bytes = tile_rows * run;
      return count_accesses(bytes, (address_bits(data) | bytes) % kVectorBytes == 0);
    };
    int accesses = 0;
    for (int i = 0; i < count; ++i) {
      parts[i].accesses_end = accesses += accesses_to(parts[i].data, parts[i].runs.length);
    }
    return accesses <= kBlockItems && accesses_to(whole, row_bytes) <= kBlockItems;
  }
};

// This block's rows of an UnevenWeave. See EvenTile for the methods.
class UnevenTile {
 public:
  __device__ __forceinline__ explicit UnevenTile(const UnevenWeave& weave)
      : weave_(weave),
        first_row_(int64_t{blockIdx.x} * weave.tile_rows),
        rows_(static_cast<int>(lesser(weave.tile_rows, weave.rows - first_row_))) {
    whole = weave.whole + first_row_ * weave.row_bytes;
  }

  __device__ __forceinline__ VectorAccess part_access(int item) const {
    const auto end_of = [this](int part) { return weave_.parts[part].accesses_end; };
    const int part = find_in_table(end_of, weave_.count, item);
    if (item >= end_of(part)) return {};
    const int run = runs_of(part).length;
    return {part, weave_.parts[part].data + first_row_ * run, rows_ * run,
            item - (part == 0 ? 0 : end_of(part - 1))};
  }

  __device__ __forceinline__ VectorAccess whole_access(int item) const {
    return {0, whole, rows_ * weave_.row_bytes, item};
  }

  __device__ __forceinline__ PartRuns runs_of(int part) const { return weave_.parts[part].runs; }
  __device__ __forceinline__ int image_pitch() const { return weave_.row_bytes; }

  char* whole;

 private:
  const UnevenWeave& weave_;
  int64_t first_row_;
  int rows_;
};

template <int kGranule>
__global__ void __launch_bounds__(kThreads)
    copy_uneven_tiles(const __grid_constant__ UnevenWeave weave) {
  copy_through_image<kGranule, /*kToWhole=*/true>(UnevenTile(weave));
}

// The arguments of weave_two_parts.
struct TwoParts {
  char *whole, *first, *second;
  int64_t rows;
};

template <int kRun, class Row>
__global__ void __launch_bounds__(kThreads)
    weave_two_parts(const __grid_constant__ TwoParts weave) {
  constexpr int kRows = count_register_rows(kRun);
  const int64_t row = int64_t{blockIdx.x} * kRows;
  const auto part_start = [&](int column) {
    return (Row::first(column) == 0 ? weave.first : weave.second) + row * Row::width(column) * kRun;
  };
  weave_in_registers<kRun, Row, /*kToWhole=*/true>(weave.whole + row * Row::kCount * kRun,
                                                   lesser(kRows, weave.rows - row), part_start);
}

// Launches nothing, and returns false, unless the two parts have kFirst and kSecond columns of
// `run` bytes.
template <int kFirst, int kSecond>
bool try_two_parts(const UnevenWeave& weave, int run, Queue queue) {
  const int split = weave.parts[1].runs.column;
  if (split != kFirst * run || weave.row_bytes != (kFirst + kSecond) * run) return false;
  const TwoParts two{weave.whole, weave.parts[0].data, weave.parts[1].data, weave.rows};
  with_access<kLongestFewPartsRun>(run, [&](auto bytes) {
    launch(queue, weave_two_parts<decltype(bytes)::value, Columns<kFirst + kSecond, kFirst>>,
           divide_up(weave.rows, count_register_rows(run)), two);
  });
  return true;
}

// Launches nothing, and returns false, if the runs are so long and so well aligned that a direct
// copy of each part coalesces.
inline bool try_weave(UnevenWeave& weave, Queue queue) {
  uint64_t base_bits = address_bits(weave.whole);
  int run_bits = 0, shortest = weave.row_bytes;
  for (int i = 0; i < weave.count; ++i) {
    const int run = weave.parts[i].runs.length;
    base_bits |= address_bits(weave.parts[i].data);
    run_bits |= run;
    shortest = lesser(shortest, run);
  }
  const int unit = widest_access(base_bits | run_bits);
  if (unit == kVectorBytes && shortest >= kDirectRunBytes) return false;

  // Each pair of widths is four more kernels, so only those of points and pixels are here.
  if (weave.count == 2 && base_bits % kVectorBytes == 0) {
    const int run = widest_access(run_bits | kLongestFewPartsRun);
    if (try_two_parts<3, 1>(weave, run, queue) || try_two_parts<1, 3>(weave, run, queue) ||
        try_two_parts<2, 1>(weave, run, queue) || try_two_parts<1, 2>(weave, run, queue)) {
      return true;
    }
  }
  int rows = kTileBytes / weave.row_bytes;
  while (!weave.lay_out(round_to_sectors(rows, run_bits))) rows = weave.tile_rows - 1;
  with_access<4>(unit, [&](auto granule) {
    launch(queue, copy_uneven_tiles<decltype(granule)::value>,
           divide_up(weave.rows, weave.tile_rows), weave);
  });
  return true;
}

}  // namespace ext::cuda
