// run_weave dispatches a Weave, which interleaves the parts' runs into the whole's rows or the
// reverse, to the loop that was chosen for it. The loops that shuffle are in few_parts.h and
// transpose.h.
//
// The two loops here work for runs of any length. They cut the weave into blocks of parts and rows,
// and copy a block either row by row, or in bursts of several rows from one part at a time.
#pragma once

#include "cpu/copy/loops.h"
#include "cpu/simd/copy/few_parts.h"
#include "cpu/simd/copy/runs.h"
#include "cpu/simd/copy/transpose.h"

namespace ext::cpu {
namespace {

// The least size of a block. With more parts, it would have more streams than the hardware
// prefetcher follows. With fewer rows, a stream would end before the prefetcher has detected it.
constexpr int64_t kBlockParts = 16, kBlockRows = 4;
// For short runs a block grows, by as many parts and rows as fit in these numbers of bytes.
constexpr int64_t kBlockRowBytes = 256, kBlockPartBytes = 4096;

// What WeaveLoop::kBursts takes from one part before it turns to the next.
constexpr int64_t kBurstBytes = 256;

// How far ahead WeaveLoop::kRows prefetches: in rows of the whole, and in bytes of a part.
constexpr int64_t kRowsAhead = 3, kPartBytesAhead = 256;

template <bool kToWhole, class Move>
EXT_PORTABLE void weave_block_by_rows(const Weave block, const Move move) {
  const int64_t row_bytes = lesser(block.count * block.run + kCacheLine - 1, kPrefetchDistance);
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
    // Each part prefetches a piece of the next burst's rows, so the misses overlap the copying.
    const bool has_next = first + burst_rows < block.rows;
    const bool rows_are_close = block.pitch <= block.count * block.run + kCacheLine;
    const int64_t step = rows_are_close ? burst_rows * block.run : block.pitch;
    const int64_t prefetched_bytes =
        rows_are_close ? step : block.count * block.run + kCacheLine - 1;
    for (int64_t k = 0; k < block.count; ++k) {
      char* const in_part = block.parts[k] + block.part_offset + first * block.run;
      char* const in_whole = whole + k * block.run;
      if (has_next) {
        prefetch(in_part, kBurstBytes, kBurstBytes);
        prefetch(whole, burst_rows * block.pitch + k * step, prefetched_bytes);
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
void weave_runs(const Weave weave, WeaveLoop loop, const Move move) {
  // kBursts implies a short run. Testing that too lets the compiler omit bursts for long moves.
  const bool by_bursts = weave.run <= kLongestBurstRun && loop == WeaveLoop::kBursts;
  const int64_t block_parts = kBlockParts + kBlockRowBytes / weave.run;
  const int64_t block_rows = kBlockRows + kBlockPartBytes / weave.run;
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
void run_weave(const Weave& weave, WeaveChoice choice) {
  switch (choice.loop) {
    case WeaveLoop::kUnrolled:
      with_constant<1, 2, 4, 8, 16>(weave.run, [&](auto width) {
        with_constant<2, 3, 4>(weave.count, [&](auto count) {
          weave_unrolled<kToWhole, decltype(width)::value, count>(weave);
        });
      });
      break;
    case WeaveLoop::kSquares:
      with_constant<1, 2, 4, 8, 16>(weave.run, [&](auto width) {
        weave_squares_of_side<kToWhole, width>(weave, choice.square_bytes);
      });
      break;
    // choose_weave_loop picks these two only on instruction sets for which they are compiled.
    case WeaveLoop::kLanes:
#ifdef EXT_HAS_BYTE_SHUFFLE
      weave_lanes_of_any_count<kToWhole>(weave);
#endif
      break;
    case WeaveLoop::kStrips:
#ifdef __AVX2__
      with_constant<1, 2, 4, 8>(weave.run,
                                [&](auto width) { weave_strips<kToWhole, width>(weave); });
#endif
      break;
    case WeaveLoop::kBursts:
    case WeaveLoop::kRows:
      with_mover(weave.run, [&](auto move) { weave_runs<kToWhole>(weave, choice.loop, move); });
      break;
  }
}

}  // namespace
}  // namespace ext::cpu
