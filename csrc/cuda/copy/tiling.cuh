// Decides, on the host, whether a copy should go through shared memory, and chooses its tiles.
//
// The copy is viewed as a weave, an interleaving of several parts into one whole. A run is a
// sequence of bytes that is contiguous on both sides. Each part holds its runs end to end, and row
// r of the whole holds run r of every part:
//
//     part a   a0 a1 a2        whole   a0 b0    row 0
//     part b   b0 b1 b2                a1 b1    row 1
//                                      a2 b2    row 2
//
// A stack on an inner dim has this form, and so does any transposition. With short runs, a direct
// copy could coalesce its accesses on one side only. So each block copies a tile, some rows of some
// parts, which has long contiguous pieces on both sides. Any other axes of the copy repeat the
// weave.
//
// The parts may be numbered along two axes. Stacking two transposed [A, B] matrices on the last dim
// is a weave of A rows and 2B parts, in which part 2b + i is column b of matrix i.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>

#include "cuda/copy/vector.cuh"
#include "cuda/copy/walk.cuh"

namespace ext::cuda {

inline constexpr int kTileBytes = kBlockItems * kVectorBytes;

// The smallest transfer of the GPU's memory system.
inline constexpr int kSectorBytes = 32;

// The contiguous length that a tile aims for in global memory. A tile spans all the parts if it can
// still take this many bytes from each, and is roughly square otherwise. If the whole's rows are
// shorter than this and not adjacent, a second axis of parts lengthens them.
inline constexpr int kGoodSegmentBytes = 128;

// Aligned runs of at least this length coalesce in a direct copy, so they need no tiles.
inline constexpr int kDirectRunBytes = 128;

// A weave smaller than this is copied directly, because its tile would leave most of a block idle.
inline constexpr int kMinWeaveBytes = 2 << 10;

// A copy smaller than this is copied directly. Its time is expected to be mostly latency, which the
// tiled kernels' barrier would only increase.
inline constexpr int kMinTiledBytes = 64 << 10;

// The most parts and the longest run, in bytes, that few_parts.cuh handles. Each combination is a
// separate kernel, so higher limits lengthen the build.
inline constexpr int kMaxFewParts = 8, kLongestFewPartsRun = 8;

// The rows that a block of few_parts.cuh copies.
EXT_PORTABLE constexpr int count_register_rows(int run) {
  return kThreads * kVectorBytes / run;
}

// How one extent of a weave (its rows, its parts or the bytes of its run) is cut into tiles.
struct Cut {
  int64_t total;
  int tile;                 // the length of one tile
  Divisor<uint32_t> tiles;  // the number of tiles

  void set_tile(int64_t limit) {
    tile = static_cast<int>(lesser(total, limit));
    tiles = Divisor<uint32_t>(divide_up(total, tile));
  }
  bool is_uncut() const { return tile == total; }
  bool keeps_alignment(int64_t stride) const {
    return is_uncut() || tile * stride % kVectorBytes == 0;
  }
};

// An axis along which the parts are numbered.
struct PartAxis {
  int64_t stride;  // from one part to the next, in the parts' memory
  bool selects;    // whether it is the Transfer's selector
};

// How a weave is cut into tiles. Here a segment is a piece of a tile that is contiguous in global
// memory: the tile's runs in one part, or one of its rows in the whole. Each segment is covered by
// aligned 16-byte accesses: `part_accesses` of them in a part, and `row_accesses` in the whole.
struct Tiling {
  Cut rows, parts, run;  // the run is cut only if a tile has one row and one part
  int64_t pitch;         // from one row of the whole to the next
  PartAxis inner, outer;
  Divisor<uint32_t> inner_parts;  // splits a part's number into inner and outer coordinates
  bool is_one_segment;            // whether the rows of a tile are adjacent in the whole
  int image_pitch;                // from one row to the next in shared memory
  Divisor<uint32_t> tile_run, part_accesses, row_accesses;
  uint32_t run_starts;  // see mark_run_starts
  bool to_whole;
  bool has_few_parts;  // selects few_parts.cuh: no outer axis, and lay_out's fields are unset
  int granule;         // divides every address, stride and run

  int64_t tiles() const { return int64_t{rows.tiles.value} * parts.tiles.value * run.tiles.value; }
};

// How many aligned vectors it takes to cover a segment, wherever it starts unless it is `aligned`.
inline int64_t count_accesses(int64_t bytes, bool aligned) {
  return divide_up(bytes + (aligned ? 0 : kVectorBytes - 1), kVectorBytes);
}

// A mask with one bit for each byte of a vector, in which bit b is set if b is a multiple of `run`.
inline uint32_t mark_run_starts(int run) {
  uint32_t starts = 0;
  for (int byte = 0; byte < kVectorBytes; byte += run) starts |= 1u << byte;
  return starts;
}

// Rounds a number of runs down so that they fill whole sectors, unless none would remain. Two
// blocks then do not write to the same sector. `run_bits` is the bitwise OR of the runs' lengths.
inline int round_to_sectors(int runs, int run_bits) {
  const int per_sector = kSectorBytes >> __builtin_ctz(run_bits | kSectorBytes);
  return runs >= per_sector ? runs / per_sector * per_sector : runs;
}

// Computes the remaining fields of `tiling` from the tile's extents. Returns false if such a tile
// needs more shared memory or more accesses than one block has.
inline bool lay_out(Tiling& tiling, bool starts_aligned) {
  const Cut &rows = tiling.rows, &parts = tiling.parts, &run = tiling.run;
  const int row_bytes = parts.tile * run.tile;
  const bool one_segment = rows.tile == 1 || tiling.pitch == row_bytes;
  starts_aligned = starts_aligned && run.keeps_alignment(1);
  const bool parts_aligned = starts_aligned && rows.keeps_alignment(run.total);
  const bool rows_aligned =
      starts_aligned && parts.keeps_alignment(run.total) &&
      (one_segment ? rows.keeps_alignment(tiling.pitch) : tiling.pitch % kVectorBytes == 0);
  const int64_t part_accesses = count_accesses(rows.tile * run.tile, parts_aligned);
  const int64_t row_accesses =
      count_accesses(row_bytes * (one_segment ? rows.tile : 1), rows_aligned);

  // Choose the image's pitch so that each row has the same alignment in shared memory as in global
  // memory, and no two rows share a 16-byte vector of the image.
  tiling.is_one_segment = one_segment;
  tiling.image_pitch =
      one_segment ? row_bytes
                  : static_cast<int>(row_accesses * kVectorBytes + tiling.pitch % kVectorBytes);
  const int64_t image_bytes =
      one_segment ? row_accesses * kVectorBytes : rows.tile * tiling.image_pitch;
  if (parts.tile * part_accesses > kBlockItems || image_bytes > kTileBytes) return false;
  tiling.part_accesses = Divisor<uint32_t>(part_accesses);
  tiling.row_accesses = Divisor<uint32_t>(row_accesses);
  tiling.tile_run = Divisor<uint32_t>(run.tile);
  tiling.run_starts = mark_run_starts(run.tile);
  for (Cut* cut : {&tiling.rows, &tiling.parts, &tiling.run}) cut->set_tile(cut->tile);
  return true;
}

// Chooses the tile's extents. It starts from about the largest tile that fits in kTileBytes, and
// shrinks it until the partial vectors at the ends of misaligned segments fit too.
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

  const auto trim = [&](Cut& cut, int limit) { cut.tile = round_to_sectors(limit, run.tile); };
  for (Cut* cut : {&rows, &parts}) {
    if (!cut->is_uncut()) trim(*cut, cut->tile);
  }
  while (!lay_out(tiling, starts_aligned)) {
    const bool keep_parts = parts.is_uncut() && rows.tile * run.tile > kGoodSegmentBytes / 2;
    Cut& cut = rows.tile > 1 && (keep_parts || rows.tile >= parts.tile) ? rows : parts;
    trim(cut, cut.tile - 1);
  }
}

// The innermost axis, other than `except`, whose stride on `side` is `stride`, or -1 if there is
// none.
inline int find_axis(const Transfer& transfer, int64_t Axis::* side, int64_t stride, int except) {
  for (int d = transfer.rank - 1; d >= 0; --d) {
    if (d != except && transfer.axes[d].*side == stride) return d;
  }
  return -1;
}

// Looks for a second axis of parts, if a row of `parts` runs is short and the next row does not
// follow it in the whole. Returns the axis that does follow it there, or -1.
inline int find_outer_part_axis(const Transfer& transfer, int64_t Axis::* whole_side, int64_t parts,
                                int rows_at) {
  const int64_t row_bytes = parts * transfer.run;
  if (rows_at < 0 || parts == 1 || row_bytes >= kGoodSegmentBytes ||
      transfer.axes[rows_at].*whole_side == row_bytes) {
    return -1;
  }
  const int d = find_axis(transfer, whole_side, row_bytes, rows_at);
  const bool fits_divisor = d >= 0 && transfer.axes[d].size <= INT32_MAX / parts;
  return fits_divisor ? d : -1;
}

// Returns nullopt, and leaves `transfer` unchanged, if a direct copy is the better strategy.
// Otherwise removes the weave's axes from `transfer`, which keeps only the axes that repeat the
// weave. `base_bits` is the bitwise OR of the base pointers, and gives their alignment.
inline std::optional<Tiling> plan_tiles(Transfer& transfer, uint64_t base_bits,
                                        bool may_have_few_parts) {
  const int64_t run = transfer.run;
  if (transfer.runs() * run < kMinTiledBytes) return std::nullopt;
  const int dst_contiguous = find_axis(transfer, &Axis::dst_stride, run, -1);
  const int src_contiguous = find_axis(transfer, &Axis::src_stride, run, dst_contiguous);
  const int unit = widest_access(base_bits | transfer.stride_bits() | run);
  if (unit == kVectorBytes &&
      (run >= kDirectRunBytes || dst_contiguous < 0 || src_contiguous < 0)) {
    return std::nullopt;
  }

  // Decide which side acts as the whole. The selector must be an axis of parts, never the axis of
  // rows. If neither axis is the selector, the shorter one numbers the parts, so that a tile can
  // span all of them and be contiguous in the whole.
  const auto axis = [&](int d) { return d < 0 ? Axis{1, 0, 0} : transfer.axes[d]; };
  const auto selects = [&](int d) { return d >= 0 && d == transfer.selector; };
  const bool to_whole =
      selects(dst_contiguous) ||
      (!selects(src_contiguous) && axis(dst_contiguous).size <= axis(src_contiguous).size);
  const auto whole_side = to_whole ? &Axis::dst_stride : &Axis::src_stride;
  const auto part_side = to_whole ? &Axis::src_stride : &Axis::dst_stride;
  const int inner_at = to_whole ? dst_contiguous : src_contiguous,
            rows_at = to_whole ? src_contiguous : dst_contiguous;
  const int outer_at = find_outer_part_axis(transfer, whole_side, axis(inner_at).size, rows_at);
  const Axis inner = axis(inner_at), outer = axis(outer_at), rows = axis(rows_at);
  const int64_t parts = inner.size * outer.size, row_bytes = parts * run;

  Tiling tiling = {};
  tiling.rows.total = rows.size;
  tiling.parts.total = parts;
  tiling.run.total = run;
  tiling.pitch = rows.*whole_side;
  tiling.inner = {inner.*part_side, selects(inner_at)};
  tiling.outer = {outer.*part_side, selects(outer_at)};
  tiling.inner_parts = Divisor<uint32_t>(inner.size);
  tiling.to_whole = to_whole;
  tiling.granule = unit;
  if (rows.size * run < kSectorBytes || (row_bytes < kSectorBytes && tiling.pitch != row_bytes) ||
      rows.size * row_bytes < kMinWeaveBytes) {
    return std::nullopt;
  }

  int taken[] = {inner_at, outer_at, rows_at};
  std::sort(taken, taken + 3, std::greater<>());  // taking an axis renumbers the later ones
  for (const int d : taken) {
    if (d >= 0) transfer.take(d);
  }
  const uint64_t start_bits =
      base_bits | transfer.stride_bits() | tiling.inner.stride | tiling.outer.stride;
  const bool aligned = start_bits % kVectorBytes == 0;
  tiling.has_few_parts = may_have_few_parts && outer_at < 0 && aligned &&
                         tiling.pitch == row_bytes && 2 <= parts && parts <= kMaxFewParts &&
                         kLongestFewPartsRun % run == 0;
  if (tiling.has_few_parts) {
    tiling.rows.set_tile(count_register_rows(run));
    tiling.parts.set_tile(parts);
    tiling.run.set_tile(run);
  } else {
    choose_tile(tiling, aligned);
  }
  return tiling;
}

}  // namespace ext::cuda
