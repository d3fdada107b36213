// Decides, on the host, whether a copy should go through shared memory, and in what tiles.
//
// The copy is seen as a weave: row r of a whole holds run r of every part, side by side, and a
// part holds its runs end to end. That is a stack on an inner dim, and also any transposition.
#pragma once

#include <optional>

#include "cuda/vector.cuh"
#include "cuda/walk.cuh"

namespace ext::cuda {

inline constexpr int kTileBytes = kBlockItems * kVectorBytes;

// The least that the memory system moves.
inline constexpr int kSectorBytes = 32;

// A tile takes all the parts if each can then give this much, and is square otherwise.
inline constexpr int kGoodSegmentBytes = 128;

// Aligned runs of this length are read and written as well without a tile.
inline constexpr int kDirectRunBytes = 128;

// A smaller weave leaves most of a block idle.
inline constexpr int kLeastWeaveBytes = 2 << 10;

// A smaller copy is all latency, which a barrier only adds to.
inline constexpr int kLeastTiledBytes = 64 << 10;

// The weaves that have kernels of their own. Each count and run adds to the time of a build.
inline constexpr int kMostFewParts = 8, kLongestFewPartsRun = 8;

// One extent of a weave, cut into tiles.
struct Cut {
  int64_t total;
  int tile;
  Divisor<uint32_t> tiles;

  void set_tile(int64_t most) {
    tile = static_cast<int>(lesser(total, most));
    tiles = Divisor<uint32_t>(divide_up(total, tile));
  }
  bool is_whole() const { return tile == total; }
  bool keeps_alignment(int64_t stride) const {
    return is_whole() || tile * stride % kVectorBytes == 0;
  }
};

// A segment is adjacent bytes of a tile in global memory, and a slot one aligned vector over it.
struct Tiling {
  Cut rows, parts, run;  // the run is cut only if a tile has one row and one part
  int64_t pitch;         // from one row of the whole to the next
  int64_t part_stride;
  bool parts_select;    // whether the parts are the Transfer's selector
  bool is_one_segment;  // whether the rows of a tile are adjacent in the whole
  int image_pitch;      // from one row to the next in shared memory
  Divisor<uint32_t> tile_run, part_slots, row_slots;
  bool to_whole;
  bool has_few_parts;  // if so, the fields about segments and slots are not set
  int granule;         // divides every address, stride and run

  int64_t tiles() const { return int64_t{rows.tiles.value} * parts.tiles.value * run.tiles.value; }
};

// Fills in what follows from the tile's extents. False if a block cannot hold such a tile.
inline bool lay_out(Tiling& tiling, bool starts_aligned) {
  const Cut &rows = tiling.rows, &parts = tiling.parts, &run = tiling.run;
  const auto slots = [](int64_t bytes, bool aligned) {
    return divide_up(bytes + (aligned ? 0 : kVectorBytes - 1), kVectorBytes);
  };
  const int row_bytes = parts.tile * run.tile;
  const bool one_segment = rows.tile == 1 || tiling.pitch == row_bytes;
  starts_aligned = starts_aligned && run.keeps_alignment(1);
  const bool parts_aligned = starts_aligned && rows.keeps_alignment(run.total);
  const bool rows_aligned =
      starts_aligned && parts.keeps_alignment(run.total) &&
      (one_segment ? rows.keeps_alignment(tiling.pitch) : tiling.pitch % kVectorBytes == 0);
  const int64_t part_slots = slots(rows.tile * run.tile, parts_aligned);
  const int64_t row_slots = slots(row_bytes * (one_segment ? rows.tile : 1), rows_aligned);

  // Each row lies in the image as it does among the vectors of global memory, and shares none.
  tiling.is_one_segment = one_segment;
  tiling.image_pitch =
      one_segment ? row_bytes
                  : static_cast<int>(row_slots * kVectorBytes + tiling.pitch % kVectorBytes);
  const int64_t image_bytes =
      one_segment ? row_slots * kVectorBytes : rows.tile * tiling.image_pitch;
  if (parts.tile * part_slots > kBlockItems || image_bytes > kTileBytes) return false;
  tiling.part_slots = Divisor<uint32_t>(part_slots);
  tiling.row_slots = Divisor<uint32_t>(row_slots);
  tiling.tile_run = Divisor<uint32_t>(run.tile);
  for (Cut* cut : {&tiling.rows, &tiling.parts, &tiling.run}) cut->set_tile(cut->tile);
  return true;
}

// Starts from a full tile, and trims it until there is room for its ragged ends.
inline void choose_tile(Tiling& tiling, bool starts_aligned) {
  Cut &rows = tiling.rows, &parts = tiling.parts, &run = tiling.run;
  const int64_t pieces = divide_up(run.total, kTileBytes - kSectorBytes);
  run.tile = static_cast<int>(
      lesser(run.total, divide_up(run.total, pieces * kSectorBytes) * kSectorBytes));
  const int64_t cells = pieces > 1 ? 1 : kTileBytes / run.tile;
  int64_t side = 1;
  while (4 * side * side <= cells) side *= 2;
  const bool all_parts = parts.total * divide_up(kGoodSegmentBytes, run.tile) <= cells;
  parts.tile = static_cast<int>(all_parts ? parts.total
                                          : lesser(parts.total, cells / lesser(side, rows.total)));
  rows.tile = static_cast<int>(lesser(rows.total, cells / parts.tile));

  // Tiles that end inside a sector would make two blocks write to it.
  const int per_sector = kSectorBytes >> __builtin_ctz(run.tile | kSectorBytes);
  const auto trim = [&](Cut& cut, int most) {
    cut.tile = most >= per_sector ? most / per_sector * per_sector : most;
  };
  for (Cut* cut : {&rows, &parts}) {
    if (!cut->is_whole()) trim(*cut, cut->tile);
  }
  while (!lay_out(tiling, starts_aligned)) {
    const bool keep_parts = parts.is_whole() && rows.tile * run.tile > kGoodSegmentBytes / 2;
    Cut& cut = rows.tile > 1 && (keep_parts || rows.tile >= parts.tile) ? rows : parts;
    trim(cut, cut.tile - 1);
  }
}

// The axis along which one side is dense, if any.
inline int find_dense_axis(const Transfer& transfer, int64_t Axis::* side, int except) {
  for (int d = transfer.rank - 1; d >= 0; --d) {
    if (d != except && transfer.axes[d].*side == transfer.run) return d;
  }
  return -1;
}

// If tiles pay, takes the weave's axes out of `transfer`, and leaves those that repeat it.
// `end_bits` is the or of the pointers that offsets are added to.
inline std::optional<Tiling> plan_tiles(Transfer& transfer, uint64_t end_bits,
                                        bool may_have_few_parts) {
  const int64_t run = transfer.run;
  if (transfer.runs() * run < kLeastTiledBytes) return std::nullopt;
  const int dst_dense = find_dense_axis(transfer, &Axis::dst_stride, -1);
  const int src_dense = find_dense_axis(transfer, &Axis::src_stride, dst_dense);
  const int unit = widest_access(end_bits | transfer.stride_bits() | run);
  if (unit == kVectorBytes && (run >= kDirectRunBytes || dst_dense < 0 || src_dense < 0)) {
    return std::nullopt;
  }

  // The selector cannot supply the rows. Otherwise few parts let a tile be one segment.
  const auto axis = [&](int d) { return d < 0 ? Axis{1, 0, 0} : transfer.axes[d]; };
  const auto selects = [&](int d) { return d >= 0 && d == transfer.selector; };
  const bool to_whole =
      selects(dst_dense) || (!selects(src_dense) && axis(dst_dense).size <= axis(src_dense).size);
  const int parts_at = to_whole ? dst_dense : src_dense, rows_at = to_whole ? src_dense : dst_dense;
  const Axis parts = axis(parts_at), rows = axis(rows_at);

  Tiling tiling = {};
  tiling.rows.total = rows.size;
  tiling.parts.total = parts.size;
  tiling.run.total = run;
  tiling.pitch = to_whole ? rows.dst_stride : rows.src_stride;
  tiling.part_stride = to_whole ? parts.src_stride : parts.dst_stride;
  tiling.parts_select = selects(parts_at);
  tiling.to_whole = to_whole;
  tiling.granule = unit;
  const int64_t row_bytes = parts.size * run;
  if (rows.size * run < kSectorBytes || (row_bytes < kSectorBytes && tiling.pitch != row_bytes) ||
      rows.size * row_bytes < kLeastWeaveBytes) {
    return std::nullopt;
  }

  for (const int d : {std::max(parts_at, rows_at), std::min(parts_at, rows_at)}) {
    if (d >= 0) transfer.take(d);
  }
  const bool aligned = (end_bits | transfer.stride_bits() | tiling.part_stride) % kVectorBytes == 0;
  tiling.has_few_parts = may_have_few_parts && aligned && tiling.pitch == row_bytes &&
                         2 <= parts.size && parts.size <= kMostFewParts &&
                         kLongestFewPartsRun % run == 0;
  if (tiling.has_few_parts) {
    tiling.rows.set_tile(kThreads * kVectorBytes / run);
    tiling.parts.set_tile(parts.size);
    tiling.run.set_tile(run);
  } else {
    choose_tile(tiling, aligned);
  }
  return tiling;
}

}  // namespace ext::cuda
