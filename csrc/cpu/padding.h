// The serial loops of to_padded, to_packed and row_ids.
#pragma once

#include "plans/padding.h"

namespace ext::cpu {

// A short row is moved at its padded length, in whole vectors, and the next row overwrites the
// excess. That spares the branches on its length, which cannot be predicted. For longer rows the
// wasted bytes cost more. Packing wastes stores, where padding only wastes loads.
inline constexpr int64_t kMostBytesToPadAsShort = 1024, kMostBytesToPackAsShort = 256;

// The loops for short rows need both sides to be contiguous. Each stops at the first row whose
// excess would leave the source, or the range that it is given.
struct PaddingLoops {
  // Of rows [begin, end), or kBadRows.
  int64_t (*longest_row)(const OffsetsCheck&, int64_t begin, int64_t end);
  // These two write rows from `row` on, and return the first that is left.
  int64_t (*pad_short_rows)(const PadPlan&, int64_t row, int64_t end);
  int64_t (*mark_short_rows)(const MarkPlan&, int64_t row, int64_t end);
  // Writes the rows after `last_row`, if they start at `position`, and advances both.
  void (*pack_short_rows)(const PackPlan&, int64_t& last_row, int64_t& position, int64_t end);
  // Writes positions [begin, end). No row before `row` holds one of them.
  void (*write_ids)(const RowIdsPlan&, int64_t row, int64_t begin, int64_t end);

  static const PaddingLoops baseline, avx2, avx512;
};

}  // namespace ext::cpu
