// Chooses the loop for a Weave from its run length and part count.
#pragma once

#include "cpu/isa.h"
#include "cpu/simd/few_parts.h"
#include "cpu/simd/runs.h"
#include "cpu/simd/transpose.h"

namespace ext::cpu {
namespace {

// Runs are visited in blocks. More parts in a block are more streams than the prefetcher follows;
// fewer rows leave each stream before it has started.
constexpr int64_t kBlockParts = 16, kBlockRows = 4;
// Short runs add to those, to span this much of the whole's rows and of each part.
constexpr int64_t kBlockRowBytes = 256, kBlockPartBytes = 4096;

// Shorter runs are taken from one part at a time, this many bytes of them. Large parts all start at
// one place in a page, so with many in use at once their lines would evict each other from L1.
constexpr int64_t kShortRun = 32, kBurstBytes = 256;

// How far a loop over longer runs asks ahead: in rows of the whole, and in bytes of a part.
constexpr int64_t kRowsAhead = 3, kPartBytesAhead = 256;

template <bool kToWhole, class Move>
EXT_PORTABLE void weave_block_by_rows(const Weave block, const Move move) {
  const int64_t row_bytes = lesser(block.count * block.run + kCacheLine - 1, kStreamLookahead);
  for (int64_t row = 0; row < block.rows; ++row) {
    const int64_t part_offset = block.part_offset + row * block.run;
    char* in_whole = block.whole + row * block.pitch;
    prefetch(in_whole, kRowsAhead * block.pitch, row_bytes);
    if (block.run <= kPartBytesAhead) {
      for (int64_t k = 0; k < block.count; ++k) {
        prefetch(block.parts[k] + part_offset, kPartBytesAhead, block.run);
      }
    }
    for (int64_t k = 0; k < block.count; ++k, in_whole += block.run) {
      char* in_part = block.parts[k] + part_offset;
      kToWhole ? move(in_whole, in_part) : move(in_part, in_whole);
    }
  }
}

template <bool kToWhole, class Move>
EXT_PORTABLE void weave_block_by_bursts(const Weave block, const Move move) {
  const int64_t burst_rows = kBurstBytes / block.run;
  for (int64_t first = 0; first < block.rows; first += burst_rows) {
    const int64_t rows = lesser(burst_rows, block.rows - first);
    char* const whole = block.whole + first * block.pitch;
    // The next burst's rows are asked for one with each part, to overlap the wait with the work.
    const bool has_next = first + burst_rows < block.rows;
    const bool is_dense = block.pitch <= block.count * block.run + kCacheLine;
    const int64_t step = is_dense ? burst_rows * block.run : block.pitch;
    const int64_t asked = is_dense ? step : block.count * block.run + kCacheLine - 1;
    for (int64_t k = 0; k < block.count; ++k) {
      char* const in_part = block.parts[k] + block.part_offset + first * block.run;
      char* const in_whole = whole + k * block.run;
      if (has_next) {
        prefetch(in_part, kBurstBytes, kBurstBytes);
        prefetch(whole, burst_rows * block.pitch + k * step, asked);
      }
#pragma GCC unroll 4
      for (int64_t row = 0; row < rows; ++row) {
        char *const a = in_whole + row * block.pitch, *const b = in_part + row * block.run;
        kToWhole ? move(a, b) : move(b, a);
      }
    }
  }
}

template <bool kToWhole, class Move>
void weave_runs(const Weave weave, const Move move) {
  const int64_t block_parts = kBlockParts + kBlockRowBytes / weave.run;
  const int64_t block_rows = kBlockRows + kBlockPartBytes / weave.run;
  const bool by_bursts = weave.run < kShortRun && weave.rows >= lesser(weave.count, kBlockParts);
  for (int64_t row = 0; row < weave.rows; row += block_rows) {
    for (int64_t part = 0; part < weave.count; part += block_parts) {
      const Weave block{weave.parts + part,
                        weave.part_offset + row * weave.run,
                        lesser(block_parts, weave.count - part),
                        weave.whole + row * weave.pitch + part * weave.run,
                        weave.pitch,
                        lesser(block_rows, weave.rows - row),
                        weave.run};
      by_bursts ? weave_block_by_bursts<kToWhole>(block, move)
                : weave_block_by_rows<kToWhole>(block, move);
    }
  }
}

template <bool kToWhole>
void weave(const Weave& weave) {
  bool done = false;
  with_constant<1, 2, 4, 8, 16>(weave.run, [&](auto width) {
    done = try_weave_few_parts<kToWhole, width>(weave) || try_weave_tiles<kToWhole, width>(weave);
  });
  if (!done) with_mover(weave.run, [&](auto move) { weave_runs<kToWhole>(weave, move); });
}

}  // namespace
}  // namespace ext::cpu
