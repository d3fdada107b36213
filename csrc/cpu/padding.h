// The serial loops of to_padded, to_packed and row_ids.
#pragma once

#include "plans/padding.h"

namespace ext::cpu {

// A short row is copied at its full padded length, rounded up to whole vectors, and the next row
// overwrites the excess. That avoids unpredictable branches on the row's length. Above these limits
// the wasted bytes cost more than the branches. The limit for packing is lower because packing
// wastes stores, where padding only wastes loads.
inline constexpr int64_t kMostBytesToPadAsShort = 1024, kMostBytesToPackAsShort = 256;

// The loops for short rows need both sides to be contiguous. Each stops at the first row whose
// excess bytes would lie outside the source, or outside the range that the loop was given.
struct PaddingLoops {
  // Returns the greatest length among rows [begin, end), or kBadRows if their offsets are invalid.
  int64_t (*longest_row)(const OffsetsCheck&, int64_t begin, int64_t end);
  // These two write rows from `row` on, and return the first row that they did not write.
  int64_t (*pad_short_rows)(const PadPlan&, int64_t row, int64_t end);
  int64_t (*mark_short_rows)(const MarkPlan&, int64_t row, int64_t end);
  // Packs the rows after `last_row`, provided that the first of them starts at `position`. Advances
  // both arguments past what it wrote.
  void (*pack_short_rows)(const PackPlan&, int64_t& last_row, int64_t& position, int64_t end);
  // Writes the ids of positions [begin, end), none of which may belong to a row before `row`.
  void (*write_ids)(const RowIdsPlan&, int64_t row, int64_t begin, int64_t end);
  // Writes how many places of each row in [begin, end) are true, where its end offset belongs.
  PaddedSides (*count_true_places)(const MaskPlan&, int64_t begin, int64_t end);
  void (*list_true_places)(const MaskPlan&, PlaceNumbers, int64_t* index, int64_t begin,
                           int64_t end);

  static const PaddingLoops baseline, avx2, avx512;
};

}  // namespace ext::cpu
