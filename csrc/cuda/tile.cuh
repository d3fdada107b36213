// What the kernels that copy through shared memory have in common.
#pragma once

#include "cuda/tiling.cuh"

namespace ext::cuda {

// 16 bytes in registers, as granules of up to 4.
template <int kGranule>
struct Granules {
  using Granule = Word<kGranule>;
  static constexpr int kCount = kVectorBytes / kGranule;
  Vector<uint32_t> words = {};

  __device__ __forceinline__ Granule get(int i) const {
    return static_cast<Granule>(words.lanes[i * kGranule / 4] >> i * kGranule % 4 * 8);
  }
  // Once for each granule.
  __device__ __forceinline__ void set(int i, Granule granule) {
    words.lanes[i * kGranule / 4] += uint32_t{granule} << i * kGranule % 4 * 8;
  }
};

// Where this block's tile lies. `Table` gives the pointers: dst(selected) and src(selected).
template <bool kToWhole, class Table>
class Tile {
 public:
  template <int kRank>
  __device__ __forceinline__ Tile(const Tiling& tiling, const Walk<uint64_t, kRank>& repeats,
                                  const Table& table)
      : tiling(tiling), table_(table) {
    uint32_t block = blockIdx.x;
    const int64_t byte = enter(tiling.run, block, run);
    const int64_t part = enter(tiling.parts, block, parts);
    const int64_t row = enter(tiling.rows, block, rows);
    Place<uint64_t> repeat[1];
    repeats.locate(block, repeat);
    const int selected = static_cast<int>(repeat[0].selected);
    whole = (kToWhole ? table.dst(selected) + repeat[0].dst : table.src(selected) + repeat[0].src) +
            row * tiling.pitch + part * tiling.run.total + byte;
    first_selected_ = tiling.parts_select ? static_cast<int>(part) : selected;
    part_offset_ = (kToWhole ? repeat[0].src : repeat[0].dst) + part * tiling.part_stride +
                   row * tiling.run.total + byte;
  }

  __device__ __forceinline__ char* part(int number) const {
    const int selected = first_selected_ + number * tiling.parts_select;
    char* const base = kToWhole ? table_.src(selected) : table_.dst(selected);
    return base + (part_offset_ + number * tiling.part_stride);
  }

  const Tiling& tiling;
  char* whole;
  int rows, parts, run;

 private:
  // Where this block's tile starts along one extent, and how much of it there is.
  __device__ __forceinline__ static int64_t enter(const Cut& cut, uint32_t& block, int& count) {
    const int64_t first = int64_t{cut.tiles.split(block)} * cut.tile;
    count = static_cast<int>(lesser<int64_t>(cut.tile, cut.total - first));
    return first;
  }

  const Table& table_;
  int64_t part_offset_;
  int first_selected_;
};

}  // namespace ext::cuda
