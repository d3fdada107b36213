// The plans and the kernels of to_padded, to_packed and row_ids.
#pragma once

#include <cstdint>

#include "plans/queue.h"
#include "plans/ranges.h"
#include "plans/segments.h"

namespace ext {

// Where a row lies among the packed values.
struct RowSpan {
  int64_t start, length;

  // Cut to [0, size), so that offsets that are bad, or changed since their check, are harmless.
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

  // The first row that ends after `position`, or `count`. For `hint`, see find_stretch.
  EXT_PORTABLE int64_t find(int64_t position, int64_t& hint) const {
    const auto end_of = [this](int64_t row) { return offsets[row + 1]; };
    return find_stretch(end_of, count, position, hint);
  }
};

// How rows are brought to one length. A longer row keeps its first elements.
struct Padding {
  int64_t length;
  bool is_left;

  // The place of a row's first element.
  EXT_PORTABLE int64_t lead(int64_t kept) const { return is_left ? length - kept : 0; }

  // What is left from `place` on, of a row whose `kept` items start at `first`.
  EXT_PORTABLE Segment segment_at(int64_t place, char* first, int64_t kept, int64_t stride) const {
    const int64_t item = place - lead(kept);
    if (item < 0) return {nullptr, -item, 0};
    if (item >= kept) return {nullptr, length - place, 0};
    return {first + item * stride, kept - item, stride};
  }
};

// The segment map whose grid is the padded tensor.
struct PaddingMap {
  PackedRows rows;
  Padding padding;
  char* values;
  int64_t stride;

  EXT_PORTABLE Segment segment_at(int64_t row, int64_t place, int64_t&) const {
    const RowSpan span = rows[row];
    return padding.segment_at(place, values + span.start * stride,
                              lesser(span.length, padding.length), stride);
  }
};

// The segment map whose grid is the packed values, as one row. What no row keeps has no partner.
struct PackingMap {
  PackedRows rows;
  Padding padding;
  char* padded;
  int64_t row_stride, stride;

  // Leaves the row that it found in `hint`.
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

// Both write the grid, which has elements.
struct PadPlan {
  SegmentPlan copy;
  PaddingMap map;
};

struct PackPlan {
  SegmentPlan copy;
  PackingMap map;
};

// The mask of to_padded, which has elements.
struct MarkPlan {
  PackedRows rows;
  Padding padding;
  bool* mask;

  // Any address will do for values that are not read, but theirs may be null.
  PaddingMap map() const { return {rows, padding, reinterpret_cast<char*>(mask), 0}; }
};

// `ids` has the offsets' type, and `rows.size` elements.
struct RowIdsPlan {
  PackedRows rows;
  char* ids;
  int64_t fill;
};

enum class OffsetFault { kNone, kNegative, kPastTheEnd, kDecreasing, kTooLong };

// Valid offsets never decrease, lie in [0, rows.size], and are at most `most_length` apart.
struct OffsetsCheck {
  PackedRows rows;
  int64_t most_length;

  EXT_PORTABLE int64_t before(int64_t index) const { return rows.offsets[index - (index > 0)]; }

  // A bad `before` is its own fault, and not that of the next offset.
  EXT_PORTABLE OffsetFault fault(int64_t before, int64_t offset) const {
    if (offset < 0) return OffsetFault::kNegative;
    if (offset > rows.size) return OffsetFault::kPastTheEnd;
    if (before < 0 || before > rows.size) return OffsetFault::kNone;
    if (offset < before) return OffsetFault::kDecreasing;
    return offset - before > most_length ? OffsetFault::kTooLong : OffsetFault::kNone;
  }
};

// Sums lengths, each in [0, most_length], into offsets of the same type.
struct LengthsPlan {
  Integers lengths;
  int64_t rows, most_length;  // whose product fits int64
  char* offsets;              // `rows + 1` of them
  int64_t output_size;        // the total must not exceed it, nor the type

  EXT_PORTABLE bool is_valid(int64_t length) const { return 0 <= length && length <= most_length; }
};

// In place of a longest row or a total, if an offset or a length is bad. The host then finds it.
inline constexpr int64_t kBadRows = -1;

namespace cpu {
int64_t longest_row(const OffsetsCheck& check);
// Returns the total, and leaves the check of that to the caller.
int64_t sum_lengths(const LengthsPlan& plan);
void pad_rows(const PadPlan& plan);
void pack_rows(const PackPlan& plan);
void mark_rows(const MarkPlan& plan);
void row_ids(const RowIdsPlan& plan);
}  // namespace cpu

namespace cuda {
// Rows are cut into chunks as for ranges. Even no rows have an offset to check or to write.
inline int64_t count_row_chunks(int64_t rows) {
  return rows == 0 ? 1 : count_chunks(rows);
}

// `summary` gets the longest row, or kBadRows, of each of count_row_chunks(rows) chunks, and then
// the last offset. If it is null, a bad offset fails on the device instead.
void check_offsets(const OffsetsCheck& check, int64_t* summary, bool is_for_ids, Queue queue);

// `totals` gets the sum, or kBadRows, of each of count_row_chunks(rows) chunks. With `asserts`, a
// bad length also fails on the device. write_offsets then fails on a total that is too large.
void sum_lengths(const LengthsPlan& plan, int64_t* totals, bool asserts, Queue queue);
void write_offsets(const LengthsPlan& plan, const int64_t* totals, Queue queue);

void pad_rows(const PadPlan& plan, Queue queue);
void pack_rows(const PackPlan& plan, Queue queue);
void mark_rows(const MarkPlan& plan, Queue queue);
void row_ids(const RowIdsPlan& plan, Queue queue);
}  // namespace cuda

}  // namespace ext
