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

template <bool kToWhole, class Move>
void weave_runs(const Weave weave, const Move move) {
  const int64_t block_parts = kBlockParts + kBlockRowBytes / weave.run;
  const int64_t block_rows = kBlockRows + kBlockPartBytes / weave.run;
  for (int64_t row_block = 0; row_block < weave.rows; row_block += block_rows) {
    const int64_t row_end = lesser(row_block + block_rows, weave.rows);
    for (int64_t first = 0; first < weave.count; first += block_parts) {
      const int64_t last = lesser(first + block_parts, weave.count);
      for (int64_t row = row_block; row < row_end; ++row) {
        const int64_t part_offset = weave.part_offset + row * weave.run;
        char* in_whole = weave.whole + row * weave.pitch + first * weave.run;
        for (int64_t k = first; k < last; ++k, in_whole += weave.run) {
          char* in_part = weave.parts[k] + part_offset;
          kToWhole ? move(in_whole, in_part) : move(in_part, in_whole);
        }
      }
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
