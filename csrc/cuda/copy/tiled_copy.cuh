// Copies a weave (see tiling.cuh) through shared memory, so that both reads and writes of global
// memory are coalesced 16-byte accesses, whatever the tensors' alignment.
//
// Each block holds an image of its tile in shared memory, laid out as in the whole. To copy the
// parts into the whole, its threads
//
//   1. load aligned vectors from the parts;
//   2. scatter each vector into the image, in granules of 1, 2 or 4 bytes;
//   3. synchronize;
//   4. read complete vectors from the image, and store them to the whole.
//
// The opposite direction takes the same steps in reverse. Where an aligned vector reaches outside
// the tile, only its granules inside the tile are loaded or stored.
#pragma once

#include "cuda/copy/tile.cuh"

namespace ext::cuda {

// Leaves room for a tile that starts in the middle of a vector, and is a multiple of the 128 bytes
// within which swizzle() permutes.
inline constexpr int kImageBytes = kTileBytes + 128;

// The image is followed by one spare word per thread. Granules that lie outside the tile are
// directed there, which avoids a branch.
inline constexpr int kSpareBytes = 4;

// One aligned 16-byte access to global memory, of which bytes
// [begin, end) lie in the tile. It is access `number` of those that cover a segment (see Tiling) of
// `bytes` bytes at `first`.
struct VectorAccess {
  char* address;
  int segment;
  int offset;  // of the vector in its segment; negative if it starts before the segment
  int begin, end;

  __device__ __forceinline__ VectorAccess() : address(), segment(), offset(), begin(), end() {}
  __device__ __forceinline__ VectorAccess(int segment, char* first, int bytes, int number)
      : segment(segment),
        offset(number * kVectorBytes - static_cast<int>(address_bits(first) % kVectorBytes)),
        begin(offset < 0 ? -offset : 0),
        end(lesser(bytes - offset, kVectorBytes)) {
    address = first + offset;
  }

  __device__ __forceinline__ bool is_empty() const { return end <= begin; }
  __device__ __forceinline__ bool is_full() const { return end - begin == kVectorBytes; }
  __device__ __forceinline__ bool holds(int byte) const { return begin <= byte && byte < end; }

  template <int kGranule>
  __device__ __forceinline__ void read(Granules<kGranule>& vector) const {
    if (is_full()) {
      vector.words = load<Vector<uint32_t>>(address);
    } else if (!is_empty()) {
#pragma unroll
      for (int i = 0; i < vector.kCount; ++i) {
        if (holds(i * kGranule)) vector.set(i, load<Word<kGranule>>(address + i * kGranule));
      }
    }
  }

  template <int kGranule>
  __device__ __forceinline__ void write(const Granules<kGranule>& vector) const {
    if (is_full()) return store(address, vector.words);
#pragma unroll
    for (int i = 0; i < vector.kCount; ++i) {
      if (holds(i * kGranule)) store(address + i * kGranule, vector.get(i));
    }
  }
};

// Maps a byte offset in the image to its position in shared memory. It permutes the 4-byte words
// within each 128-byte line, differently for each line, so that strided accesses spread over the
// banks.
__device__ __forceinline__ uint32_t swizzle(uint32_t byte) {
  return byte ^ (((byte >> 5) ^ (byte >> 10)) & 0x7C);
}

// Where the runs of one part lie in the rows of a tile.
struct PartRuns {
  int length;  // of a run, in bytes
  Divisor<uint32_t> by_length;
  uint32_t starts;  // see mark_run_starts
  int column;       // the bytes that precede the run in its row
};

// A tile whose parts all have runs of one length. Its `item`s number the vectors that cover it.
template <bool kToWhole, class Table>
struct EvenTile : Tile<kToWhole, Table> {
  using Tile<kToWhole, Table>::Tile;

  __device__ __forceinline__ VectorAccess part_access(uint32_t item) const {
    const int number = this->tiling.part_accesses.split(item), part = item;
    if (part >= this->parts) return {};
    return {part, this->part(part), this->rows * this->run, number};
  }

  __device__ __forceinline__ VectorAccess whole_access(uint32_t item) const {
    const Tiling& tiling = this->tiling;
    const int row_bytes = this->parts * this->run;
    if (tiling.is_one_segment)
      return {0, this->whole, this->rows * row_bytes, static_cast<int>(item)};
    const int number = tiling.row_accesses.split(item), row = item;
    if (row >= this->rows) return {};
    return {row, this->whole + row * tiling.pitch, row_bytes, number};
  }

  __device__ __forceinline__ PartRuns runs_of(int part) const {
    const Tiling& tiling = this->tiling;
    return {tiling.run.tile, tiling.tile_run, tiling.run_starts, part * tiling.run.tile};
  }

  __device__ __forceinline__ int image_pitch() const { return this->tiling.image_pitch; }
};

// The image of a tile in shared memory. `AnyTile` has the methods of EvenTile, and its `whole`.
template <int kGranule, class AnyTile>
class Image {
 public:
  using Granule = Word<kGranule>;

  __device__ __forceinline__ Image(const AnyTile& tile, char* image) : tile_(tile), image_(image) {}

  // For an access to the whole, calls visit(i, word) for each of its four words, where `word` is a
  // reference into the image.
  template <class Visit>
  __device__ __forceinline__ void visit_words(const VectorAccess& access,
                                              const Visit& visit) const {
    const uint32_t first = swizzle(origin() + access.segment * tile_.image_pitch() + access.offset);
#pragma unroll
    for (int i = 0; i < kVectorBytes / 4; ++i) {
      visit(i, *reinterpret_cast<uint32_t*>(image_ + (first ^ 4 * i)));
    }
  }

  // For an access to a part, calls visit(i, granule) for each of its granules, where `granule` is a
  // reference into the image, or to the thread's spare word if it lies outside the tile.
  template <class Visit>
  __device__ __forceinline__ void visit_granules(const VectorAccess& access,
                                                 const Visit& visit) const {
    const PartRuns runs = tile_.runs_of(access.segment);
    const uint32_t run = runs.length, pitch = tile_.image_pitch();
    uint32_t row = access.offset + access.begin;
    const uint32_t byte = runs.by_length.split(row);
    uint32_t at = origin() + row * pitch + runs.column + byte - access.begin;
    const auto granule = [&](uint32_t place) -> Granule& {
      return *reinterpret_cast<Granule*>(image_ + place);
    };
    if (access.is_full() && (run == kGranule || byte + kVectorBytes <= run)) {
      const uint32_t step = run == kGranule ? pitch : kGranule;
#pragma unroll
      for (int i = 0; i < kVectorBytes / kGranule; ++i, at += step) visit(i, granule(swizzle(at)));
      return;
    }

    // This vector crosses the end of a run or of the tile. The threads of a warp meet those ends at
    // different bytes, so branching on them would diverge. Instead, two masks with one bit per byte
    // of the vector select each granule's address.
    const uint32_t next_run = lesser(access.begin + run - byte, uint32_t{kVectorBytes});
    const uint32_t starts_row = runs.starts << next_run;
    const uint32_t is_in_tile = (1u << access.end) - (1u << access.begin);
    const uint32_t to_next_row = pitch - run + kGranule;
    const uint32_t spare = kImageBytes + threadIdx.x * kSpareBytes;
#pragma unroll
    for (int b = 0; b < kVectorBytes; b += kGranule) {
      const uint32_t place = swizzle(at);
      visit(b / kGranule, granule(is_in_tile >> b & 1 ? place : spare));
      at += starts_row >> (b + kGranule) & 1 ? to_next_row : kGranule;
    }
  }

 private:
  // Where the tile starts in the image. The offset gives the image the same alignment as the whole.
  __device__ __forceinline__ uint32_t origin() const {
    return address_bits(tile_.whole) % kVectorBytes;
  }

  const AnyTile& tile_;
  char* image_;
};

// Every thread of the block must call this function.
template <int kGranule, bool kToWhole, class AnyTile>
__device__ __forceinline__ void copy_through_image(const AnyTile& tile) {
  __shared__ uint32_t words[(kImageBytes + kThreads * kSpareBytes) / 4];
  const Image<kGranule, AnyTile> image(tile, reinterpret_cast<char*>(words));

  VectorAccess accesses[kItems];
  Granules<kGranule> vectors[kItems];
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    const uint32_t item = k * kThreads + threadIdx.x;
    accesses[k] = kToWhole ? tile.part_access(item) : tile.whole_access(item);
    accesses[k].read(vectors[k]);
  }
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    if (accesses[k].is_empty()) continue;
    if constexpr (kToWhole) {
      image.visit_granules(accesses[k], [&](int i, auto& granule) { granule = vectors[k].get(i); });
    } else {
      image.visit_words(accesses[k],
                        [&](int i, uint32_t& word) { word = vectors[k].words.lanes[i]; });
    }
  }
  __syncthreads();

#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    const uint32_t item = k * kThreads + threadIdx.x;
    const VectorAccess access = kToWhole ? tile.whole_access(item) : tile.part_access(item);
    if (access.is_empty()) continue;
    Granules<kGranule> vector;
    if constexpr (kToWhole) {
      image.visit_words(access, [&](int i, uint32_t word) { vector.words.lanes[i] = word; });
    } else {
      image.visit_granules(access, [&](int i, auto granule) { vector.set(i, granule); });
    }
    access.write(vector);
  }
}

template <int kGranule, bool kToWhole, int kRank, class Table>
__global__ void __launch_bounds__(kThreads)
    copy_tiles(const __grid_constant__ Tiling tiling,
               const __grid_constant__ Walk<uint64_t, kRank> repeats,
               const __grid_constant__ Table table) {
  copy_through_image<kGranule, kToWhole>(EvenTile<kToWhole, Table>(tiling, repeats, table));
}

// `repeats` holds the axes that plan_tiles left in the Transfer.
template <int kRank, class Table>
void copy_in_tiles(const Tiling& tiling, const Transfer& repeats, const Table& table, Queue queue) {
  with_access<4>(tiling.granule, [&](auto granule) {
    constexpr int kGranule = decltype(granule)::value;
    launch(queue,
           tiling.to_whole ? copy_tiles<kGranule, true, kRank, Table>
                           : copy_tiles<kGranule, false, kRank, Table>,
           tiling.tiles() * repeats.runs(), tiling, Walk<uint64_t, kRank>(repeats, repeats.run),
           table);
  });
}

}  // namespace ext::cuda
