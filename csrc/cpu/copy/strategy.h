// Chooses how the CPU copies. Every loop is chosen here, by pure functions that see sizes and
// strides and never data. The rest of cpu/copy/ and cpu/simd/copy/ runs what was chosen.
//
// choose_strategy gives a SlicePlan one of three shapes of loop nest:
//
//   1. Contiguous parts with short runs are woven: each row of the whole is one run of each part.
//
//        parts  a0 a1 a2      whole  a0 b0
//               b0 b1 b2             a1 b1
//                                    a2 b2
//
//   2. Transposed parts are woven too, with each column of each part standing as a part.
//   3. Anything else is cut into tiles that fit in L2. A tile is the same box of elements in a few
//      neighbouring parts. It is copied part by part, directly or through a staging buffer.
//
// Threads share out the rows, parts or tiles. What each is left with is a box or a weave, and the
// innermost loop for that depends on its own extents and strides, which differ from part to part
// and at the edges. So choose_box_loop or choose_weave_loop is called for each. The array and
// shard operators have no parts, and start at choose_box_loop.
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
  bool weaves_past_cache;     // of a row weave: through a buffer, and then by non-temporal stores
  int row_dim;                // of a column weave: the dim along which the parts are contiguous
  bool prefetches_next_part;  // of a tile, while the part before it is copied
  // The rest is set only for tiles.
  int64_t tile_parts;
  int64_t tile_cost;  // in bytes that could be copied in the same time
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
  kNonTemporal,  // long runs that are stored past the cache
  kRepeated,     // fills each row with one element
  kTransposed,   // a weave between two axes
  kSmallBlocks,  // two weaves, for many matrices that are too small for one each
  kListed,       // a list of offsets in place of several short loops
};

// From this many bytes read and written, an output is no longer in cache when it is next read, and
// gets non-temporal stores. Below it they would make that read cost more than they save.
#ifdef __x86_64__
inline constexpr int64_t kLeastBytesToBypassCache = 32 << 20;
#else  // the stores would be ordinary ones, and the buffer before them a wasted copy
inline constexpr int64_t kLeastBytesToBypassCache = INT64_MAX;
#endif

// For a call that reads as much as it writes.
inline bool copy_outgrows_cache(int64_t job_bytes) {
  return 2 * job_bytes >= kLeastBytesToBypassCache;
}

// Whether a copy of `run` bytes, in a call that writes `job_bytes`, gets such stores.
inline bool suits_non_temporal(int64_t run, int64_t job_bytes) {
  // In a shorter run, the partial lines at its ends cost more than the others save.
  constexpr int64_t kLeastRun = 4096;
  return run >= kLeastRun && copy_outgrows_cache(job_bytes);
}

// The `job_bytes` for a copy whose destination is read again at once, and so must stay in cache.
inline int64_t kept_in_cache(int64_t job_bytes) {
  return lesser(job_bytes, kLeastBytesToBypassCache / 2 - 1);
}

struct BoxChoice {
  BoxLoop loop;
  int axis = -1;  // kTransposed: where the source is contiguous; kSmallBlocks: counts the blocks
};

// `box` is merged. `job_bytes` is what the entire operator call writes.
BoxChoice choose_box_loop(const Box& box, int64_t job_bytes, Processor processor);

enum class CastSource {
  kInPlace,   // each run is cast from where it lies
  kGathered,  // the box is first copied into a contiguous buffer
};

// The buffers that BoxCast and SmallBlocks keep on the stack hold this many.
inline constexpr int64_t kMostGatheredElements = 2048, kMostBlockRuns = 256;

// A column of SmallBlocks needs this much, or its weaves have no full vector.
inline constexpr int64_t kLeastColumnBytes = 32;

// The run of `box` counts elements, and `elements` all that it has.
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

// Large parts all start at one offset in a page, so with many in use at once their lines evict each
// other from L1. For runs up to this long that costs more than taking one part at a time.
inline constexpr int64_t kLongestBurstRun = 31;

WeaveChoice choose_weave_loop(const Weave& weave, Processor processor);

}  // namespace ext::cpu
