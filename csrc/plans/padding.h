// The plans and the kernels of to_padded, to_packed and row_ids. Packed values hold rows of unequal
// lengths end to end, and row r is `values[offsets[r]:offsets[r + 1]]`. The copies are segment
// copies: segments.h explains them, and the terms grid, place, item and partner.
#pragma once

#include <cstdint>

#include "plans/queue.h"
#include "plans/ranges.h"
#include "plans/segments.h"

namespace ext {

// Where a row lies among the packed values.
struct RowSpan {
  int64_t start, length;

  // Clamps [start, end) to [0, size). So offsets that are invalid, or were changed after they were
  // checked, cannot cause an access out of bounds.
  EXT_PORTABLE static RowSpan within(int64_t size, int64_t start, int64_t end) {
    const int64_t first = start < 0 ? 0 : lesser(start, size);
    return {first, end < first ? 0 : lesser(end, size) - first};
  }
};

// Rows that lie one after another among `size` packed values.
struct PackedRows {
  Integers offsets;  // `count + 1` of them
  int64_t count, size;

  EXT_PORTABLE RowSpan operator[](int64_t row) const {
    return RowSpan::within(size, offsets[row], offsets[row + 1]);
  }

  // The first row that ends after `position`, or `count` if there is none. For `hint`, see
  // find_interval.
  EXT_PORTABLE int64_t find(int64_t position, int64_t& hint) const {
    const auto end_of = [this](int64_t row) { return offsets[row + 1]; };
    return find_interval(end_of, count, position, hint);
  }
};

// How rows are padded to one length. A longer row is truncated.
struct Padding {
  int64_t length;
  bool is_left;

  // How much padding precedes a row of which `kept` items remain after truncation.
  EXT_PORTABLE int64_t lead(int64_t kept) const { return is_left ? length - kept : 0; }

  // The segment that starts at `place` of a padded row, whose `kept` items are stored from `first`
  // on.
  EXT_PORTABLE Segment segment_at(int64_t place, char* first, int64_t kept, int64_t stride) const {
    const int64_t item = place - lead(kept);
    if (item < 0) return {nullptr, -item, 0};
    if (item >= kept) return {nullptr, length - place, 0};
    return {first + item * stride, kept - item, stride};
  }
};

// The segment map of to_padded. Its grid is the padded tensor, and the partners are packed values.
struct PaddingMap {
  PackedRows rows;
  Padding padding;
  char* values;
  int64_t stride;
  bool keeps_last = false;  // whether a truncated row keeps its last items, and not its first

  // How many items are cut from the start of a row of `length` items.
  EXT_PORTABLE int64_t skipped(int64_t length) const {
    return keeps_last && length > padding.length ? length - padding.length : 0;
  }

  EXT_PORTABLE Segment segment_at(int64_t row, int64_t place, int64_t&) const {
    const RowSpan span = rows[row];
    return padding.segment_at(place, values + (span.start + skipped(span.length)) * stride,
                              lesser(span.length, padding.length), stride);
  }
};

// The segment map of to_packed. Its grid is the packed values, seen as a single row, and the
// partners are in the padded tensor. A position outside every row, or past the padded length in its
// row, has no partner.
struct PackingMap {
  PackedRows rows;
  Padding padding;
  char* padded;
  int64_t row_stride, stride;

  // On return, `hint` is the row that `rows.find` gave for `position`.
  EXT_PORTABLE Segment segment_at(int64_t, int64_t position, int64_t& hint) const {
    const int64_t row = rows.find(position, hint);
    if (row == rows.count) return {nullptr, rows.size - position, 0};
    const RowSpan span = rows[row];
    const int64_t item = position - span.start, kept = lesser(span.length, padding.length);
    if (item < 0) return {nullptr, -item, 0};
    if (item >= kept) return {nullptr, item < span.length ? span.length - item : 1, 0};
    return {padded + row * row_stride + (padding.lead(kept) + item) * stride, kept - item, stride};
  }
};

// In both of these plans the grid is the destination, and is not empty.
struct PadPlan {
  SegmentPlan copy;
  PaddingMap map;
};

struct PackPlan {
  SegmentPlan copy;
  PackingMap map;
};

// Writes the mask of to_padded, which is not empty.
struct MarkPlan {
  PackedRows rows;
  Padding padding;
  bool* mask;

  // The mask depends only on whether a partner is null, so the map needs a base address that is
  // not. The values' pointer may be null, so the mask's own address stands in. Nothing is read
  // through it.
  PaddingMap map() const { return {rows, padding, reinterpret_cast<char*>(mask), 0}; }
};

// `ids` has the offsets' type, and `rows.size` elements.
struct RowIdsPlan {
  PackedRows rows;
  char* ids;
  int64_t fill;
};

enum class OffsetFault { kNone, kNegative, kPastTheEnd, kDecreasing, kTooLong };

// Valid offsets never decrease, lie in [0, rows.size], and are at most `max_length` apart.
struct OffsetsCheck {
  PackedRows rows;
  int64_t max_length;

  // The offset before the one at `index`, or the first offset itself if `index` is 0.
  EXT_PORTABLE int64_t before(int64_t index) const { return rows.offsets[index - (index > 0)]; }

  // If `before` is out of range, the fault is reported at its own index, and not again for
  // `offset`.
  EXT_PORTABLE OffsetFault fault(int64_t before, int64_t offset) const {
    if (offset < 0) return OffsetFault::kNegative;
    if (offset > rows.size) return OffsetFault::kPastTheEnd;
    if (before < 0 || before > rows.size) return OffsetFault::kNone;
    if (offset < before) return OffsetFault::kDecreasing;
    return offset - before > max_length ? OffsetFault::kTooLong : OffsetFault::kNone;
  }
};

// Computes offsets as the prefix sums of lengths, in the lengths' dtype. Each length must be in
// [0, max_length].
struct LengthsPlan {
  Integers lengths;
  int64_t rows, max_length;  // their product fits int64
  char* offsets;             // `rows + 1` of them
  int64_t output_size;       // the total must be at most this, and fit the dtype

  EXT_PORTABLE bool is_valid(int64_t length) const { return 0 <= length && length <= max_length; }
};

// A kernel gives this instead of the longest row's length, or of a total, if an offset or a length
// is invalid. The host then searches for the invalid value, to name it in the error.
inline constexpr int64_t kBadRows = -1;

namespace cpu {
int64_t longest_row(const OffsetsCheck& check);
// Returns the sum of the lengths. The caller must check it against `output_size` and the dtype.
int64_t sum_lengths(const LengthsPlan& plan);
void pad_rows(const PadPlan& plan);
void pack_rows(const PackPlan& plan);
void mark_rows(const MarkPlan& plan);
void row_ids(const RowIdsPlan& plan);
}  // namespace cpu

namespace cuda {
// Rows are split into chunks as in plans/ranges.h. There is always at least one chunk, because even
// zero rows have one offset to check or to write.
inline int64_t count_row_chunks(int64_t rows) {
  return rows == 0 ? 1 : count_chunks(rows);
}

// For each of the count_row_chunks(rows) chunks, `summary` receives the length of the longest row,
// or kBadRows. The last offset follows those. If `summary` is null, an invalid offset triggers a
// device-side assert instead, whose message names row_ids if `is_for_ids`, and otherwise to_padded.
void check_offsets(const OffsetsCheck& check, int64_t* summary, bool is_for_ids, Queue queue);

// For each of the count_row_chunks(rows) chunks, `totals` receives the sum of the lengths, or
// kBadRows. With `asserts`, an invalid length also triggers a device-side assert. write_offsets
// takes those totals, and asserts if their sum is too large.
void sum_lengths(const LengthsPlan& plan, int64_t* totals, bool asserts, Queue queue);
void write_offsets(const LengthsPlan& plan, const int64_t* totals, Queue queue);

void pad_rows(const PadPlan& plan, Queue queue);
void pack_rows(const PackPlan& plan, Queue queue);
void mark_rows(const MarkPlan& plan, Queue queue);
void row_ids(const RowIdsPlan& plan, Queue queue);
}  // namespace cuda

}  // namespace ext
