// Chooses the strategy of a CPU copy. Every loop is chosen here, by pure functions that see sizes
// and strides and never data. The rest of cpu/copy/ and cpu/simd/copy/ runs what was chosen.
//
// The whole is the one stacked tensor, and a part is the separate tensor that pairs with one of its
// slices. A run is a stretch of bytes that are adjacent in both the source and the destination. A
// box is a nest of strided loops around a run. To weave is to interleave the parts' runs, or the
// reverse.
//
// choose_strategy gives a SlicePlan one of three shapes of loop nest:
//
//   1. Contiguous parts with short runs are woven: each row of the whole is one run of each part.
//
//        parts  a0 a1 a2      whole  a0 b0
//               b0 b1 b2             a1 b1
//                                    a2 b2
//
//   2. Transposed parts are woven too, with each column of each part treated as a part of its own.
//   3. Anything else is cut into tiles that fit in L2. A tile is the same box of elements in a few
//      neighbouring parts. It is copied part by part, directly or through a staging buffer.
//
// The rows, parts or tiles are divided among threads, which leaves each thread with boxes or weaves
// to copy. The best innermost loop for one of those depends on its own extents and strides, which
// differ from part to part and at the edges. So choose_box_loop or choose_weave_loop is called for
// each. The array and shard operators have no parts, and start at choose_box_loop.
#pragma once

#include <cstdint>

#include "plans/copy.h"

namespace ext {
struct Box;
}

namespace ext::cpu {

enum class Method {
  kRowWeave,     // weaves contiguous parts with the whole's rows
  kColumnWeave,  // weaves the columns of transposed parts with the whole's rows
  kTiles,        // copies each part's box straight to or from the whole
  kSmallTiles,   // the same, in tiles that fit in L1
  kStagedTiles,  // passes each tile through a buffer, so that both steps can use vectors
};

struct Strategy {
  Method method;
  bool weaves_past_cache;     // row weave: uses a buffer and non-temporal stores
  int row_dim;                // column weave: the dim along which the parts are contiguous
  bool prefetches_next_part;  // tiles: prefetches each part while copying the one before it
  // The rest is set only for tiles.
  int64_t tile_parts;
  int64_t tile_cost;  // a tile's time, as the bytes that could be copied in that time
  Shape tile_box;
};

Strategy choose_strategy(const SlicePlan& plan, bool to_whole);

// What the innermost loops depend on, beside the layout.
struct Processor {
  int vector_bytes;
  bool has_byte_shuffle, is_amd;
};

enum class BoxLoop {
  kOneRun,       // memcpy
  kRuns,         // two plain loops around a run
  kPacked,       // gathers every second, third or fourth element with vectors
  kStreamed,     // two loops that prefetch, for data that is not in cache
  kNonTemporal,  // non-temporal stores, which bypass the cache, for long runs
  kRepeated,     // fills each row with one element
  kTransposed,   // a weave between two axes
  kBands,        // transposes two long axes, a band of destination rows at a time
  kSmallBlocks,  // two weaves that transpose many small matrices at once
  kListed,       // a list of offsets in place of several short loops
};

// If a call reads and writes this many bytes in total, its output will have left the cache before
// it is next read, so it is written with non-temporal stores. For a smaller call, those stores
// would slow the next reader down by more than they save.
#ifdef __x86_64__
inline constexpr int64_t kLeastBytesToBypassCache = 32 << 20;
#else  // other processors get ordinary stores, so buffering the output would only add a copy
inline constexpr int64_t kLeastBytesToBypassCache = INT64_MAX;
#endif

// Whether a call that writes `job_bytes`, and reads as many, reaches that limit.
inline bool copy_outgrows_cache(int64_t job_bytes) {
  return 2 * job_bytes >= kLeastBytesToBypassCache;
}

// Whether a run of `run` bytes, in a call that writes `job_bytes`, gets non-temporal stores.
inline bool suits_non_temporal(int64_t run, int64_t job_bytes) {
  // In a shorter run, the partial cache lines at its ends cost more than the full ones save.
  constexpr int64_t kLeastRun = 4096;
  return run >= kLeastRun && copy_outgrows_cache(job_bytes);
}

// Caps `job_bytes` to rule out non-temporal stores, for a destination that is read next.
inline int64_t kept_in_cache(int64_t job_bytes) {
  return lesser(job_bytes, kLeastBytesToBypassCache / 2 - 1);
}

// Lines that are a multiple of this many bytes apart compete for one set of L1.
inline constexpr int64_t kCacheWayBytes = 4096;

struct BoxChoice {
  BoxLoop loop;
  // For kTransposed and kBands, the axis along which the source is contiguous. For kSmallBlocks,
  // the axis that steps from block to block.
  int axis = -1;
  bool prefetches = false;  // only for kBands
};

// `box` must have had its axes merged. `job_bytes` is what the entire operator call writes.
BoxChoice choose_box_loop(const Box& box, int64_t job_bytes, Processor processor);

enum class CastSource {
  kInPlace,   // each run is cast from where it lies
  kGathered,  // the box is first copied into a contiguous buffer
};

// The sizes of the stack buffers of BoxCast, in elements, and of SmallBlocks, in runs per block.
inline constexpr int64_t kMostGatheredElements = 2048, kMostBlockRuns = 256;

// The fewest bytes in a column of SmallBlocks' buffer. Fewer would not fill a vector.
inline constexpr int64_t kLeastColumnBytes = 32;

// Here `box.run` is in elements, not bytes. `elements` is the total number in the box.
CastSource choose_cast_source(const Box& box, int64_t elements);

// Row r of `whole` holds run r of every part, side by side; a part holds its runs end to end.
struct Weave {
  char* const* parts;
  int64_t part_offset;  // added to each pointer in `parts`
  int64_t count;        // of parts
  char* whole;
  int64_t pitch;  // bytes from one row of `whole` to the next
  int64_t rows;
  int64_t run;  // bytes
};

enum class WeaveLoop {
  kUnrolled,  // 2 to 4 parts, shuffled by the compiler
  kLanes,     // rows shorter than a lane, shuffled byte by byte
  kSquares,   // squares transposed in registers
  kStrips,    // several lane-wide squares at once, for rows shorter than a vector
  kBursts,    // short runs, a few lines of one part at a time
  kRows,      // any runs, row by row
};

struct WeaveChoice {
  WeaveLoop loop;
  int square_bytes = 0;  // kSquares: the length of a side
};

// A wider square of 1-byte or 2-byte elements has more rows than there are registers.
inline constexpr int kWidestNarrowSquare = 32;

// Large parts all start at the same offset in a page, so their cache lines evict each other from L1
// when many parts are in use at once. For runs up to this many bytes, it is faster to copy a burst
// of rows from one part at a time.
inline constexpr int64_t kLongestBurstRun = 31;

WeaveChoice choose_weave_loop(const Weave& weave, Processor processor);

}  // namespace ext::cpu
