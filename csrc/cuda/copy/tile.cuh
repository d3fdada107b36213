// What few_parts.cuh and tiled_copy.cuh share: finding a block's tile, and taking a vector apart in
// registers. tiling.cuh explains the terms.
#pragma once

#include "cuda/copy/tiling.cuh"

namespace ext::cuda {

// A 16-byte vector in registers, accessed by granule. A granule is the piece of 1, 2 or 4 bytes
// that stays together when the vector is rearranged.
template <int kGranule>
struct Granules {
  using Granule = Word<kGranule>;
  static constexpr int kCount = kVectorBytes / kGranule;
  Vector<uint32_t> words = {};

  __device__ __forceinline__ Granule get(int i) const {
    return static_cast<Granule>(words.lanes[i * kGranule / 4] >> i * kGranule % 4 * 8);
  }
  // Each granule may be set only once, because this adds to a word that starts as zero.
  __device__ __forceinline__ void set(int i, Granule granule) {
    words.lanes[i * kGranule / 4] += uint32_t{granule} << i * kGranule % 4 * 8;
  }
};

// The addresses and extents of this block's tile. blockIdx.x is split into the tile's position
// along the run, the parts and the rows, and what remains indexes `repeats`, the axes outside the
// weave. `Table` supplies the base pointers, as dst(selected) and src(selected).
template <bool kToWhole, class Table>
class Tile {
 public:
  template <int kRank>
  __device__ __forceinline__ Tile(const Tiling& tiling, const Walk<uint64_t, kRank>& repeats,
                                  const Table& table)
      : tiling(tiling), table_(table) {
    uint32_t block = blockIdx.x;
    const int64_t byte = locate_along(tiling.run, block, run);
    const int64_t part = locate_along(tiling.parts, block, parts);
    const int64_t row = locate_along(tiling.rows, block, rows);
    Place<uint64_t> repeat[1];
    repeats.locate(block, repeat);
    selected_ = static_cast<int>(repeat[0].selected);
    whole =
        (kToWhole ? table.dst(selected_) + repeat[0].dst : table.src(selected_) + repeat[0].src) +
        row * tiling.pitch + part * tiling.run.total + byte;
    first_part_ = static_cast<uint32_t>(part);
    part_offset_ = (kToWhole ? repeat[0].src : repeat[0].dst) + row * tiling.run.total + byte;
  }

  // Where the tile starts in one of its parts. `number` counts from the tile's first part.
  __device__ __forceinline__ char* part(int number) const {
    uint32_t outer = first_part_ + number;
    const uint32_t inner = tiling.inner_parts.split(outer);
    return part_at(inner, outer);
  }

  // Where the tile starts in the part that has these coordinates along the two axes of parts.
  __device__ __forceinline__ char* part_at(uint32_t inner, uint32_t outer) const {
    const int selected = selected_ + inner * tiling.inner.selects + outer * tiling.outer.selects;
    char* const base = kToWhole ? table_.src(selected) : table_.dst(selected);
    return base + (part_offset_ + inner * tiling.inner.stride + outer * tiling.outer.stride);
  }

  const Tiling& tiling;
  char* whole;
  int rows, parts, run;  // this tile's extents; the run is in bytes

 private:
  // Takes the tile's coordinate along `cut` out of `block`. Returns where the tile starts along
  // that extent, and sets `count` to its length, which may be smaller for the last tile.
  __device__ __forceinline__ static int64_t locate_along(const Cut& cut, uint32_t& block,
                                                         int& count) {
    const int64_t first = int64_t{cut.tiles.split(block)} * cut.tile;
    count = static_cast<int>(lesser<int64_t>(cut.tile, cut.total - first));
    return first;
  }

  const Table& table_;
  int64_t part_offset_;
  uint32_t first_part_;
  int selected_;  // the selector's coordinate, if it is one of the axes that repeat the weave
};

}  // namespace ext::cuda
