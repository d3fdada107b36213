// to_padded and to_packed convert between packed values and padded rows, and row_ids numbers rows:
//
//     values    a b c d e      padded   a b .      row_ids   0 0 2 2 2
//     offsets   0 2 2 5                 . . .
//                                       c d e
//
// In general both copies are segment copies (see plans/segments.h), which make a call for each
// row's data and another for its padding. Short contiguous rows go through the vector loops of
// padding.h instead, and only rows that those cannot handle fall back to the segment copy.
#include "cpu/padding.h"

#include <algorithm>
#include <mutex>
#include <numeric>

#include "cpu/copy/segments.h"
#include "cpu/isa.h"

namespace ext::cpu {
namespace {

// The cost of reading a row's offset, as the bytes that could be written in the same time.
constexpr int64_t kRowCost = 8;

// `short_rows(row, end)` writes rows until it meets one that it cannot handle, and returns that
// row. `one_row(row)` writes that row, and then `short_rows` continues.
template <class ShortRows, class OneRow>
void write_short_rows(int64_t rows, int64_t row_bytes, const ShortRows& short_rows,
                      const OneRow& one_row) {
  parallel_ranges(rows, row_bytes + kRowCost, [&](int64_t row, int64_t end) {
    while ((row = short_rows(row, end)) < end) one_row(row++);
  });
}

bool has_short_rows(const SegmentCopier& copier, int64_t stride, Padding padding, int64_t most) {
  return copier.is_one_run() && stride == copier.item_bytes() && padding.length <= most / stride;
}

template <class Integer>
int64_t sum_lengths_of(const LengthsPlan plan) {
  Integer* const offsets = reinterpret_cast<Integer*>(plan.offsets);
  int64_t total = offsets[0] = 0;
  for (int64_t row = 0; row < plan.rows; ++row) {
    const int64_t length = load_element<Integer>(plan.lengths.data + row * plan.lengths.stride);
    if (!plan.is_valid(length)) return kBadRows;
    offsets[row + 1] = static_cast<Integer>(total += length);
  }
  return total;
}

}  // namespace

int64_t longest_row(const OffsetsCheck& check) {
  const int64_t first = check.rows.offsets[0];
  if (check.fault(first, first) != OffsetFault::kNone) return kBadRows;
  if (check.rows.offsets.stride == 0) return 0;  // expanded offsets: every row is empty
  std::mutex mutex;
  int64_t longest = 0;
  parallel_ranges(check.rows.count, kRowCost, [&](int64_t begin, int64_t end) {
    const int64_t found = loops<PaddingLoops>().longest_row(check, begin, end);
    const std::lock_guard lock(mutex);
    longest = longest == kBadRows || found == kBadRows ? kBadRows : std::max(longest, found);
  });
  return longest;
}

int64_t sum_lengths(const LengthsPlan& plan) {
  return plan.lengths.is_int32 ? sum_lengths_of<int32_t>(plan) : sum_lengths_of<int64_t>(plan);
}

void pad_rows(const PadPlan& plan) {
  const SegmentCopier copier(plan.copy);
  if (!has_short_rows(copier, plan.map.stride, plan.map.padding, kMostBytesToPadAsShort)) {
    return copy_segments(plan.copy, plan.map);
  }
  const int64_t length = plan.map.padding.length;
  write_short_rows(
      plan.copy.rows.size, plan.copy.rows.stride,
      [&](int64_t row, int64_t end) {
        return loops<PaddingLoops>().pad_short_rows(plan, row, end);
      },
      [&](int64_t row) { copy_places(copier, plan.map, row * length, (row + 1) * length); });
}

void mark_rows(const MarkPlan& plan) {
  const int64_t length = plan.padding.length;
  if (length > kMostBytesToPadAsShort) {
    return mark_segments(plan.mask, plan.rows.count, length, plan.map());
  }
  write_short_rows(
      plan.rows.count, length,
      [&](int64_t row, int64_t end) {
        return loops<PaddingLoops>().mark_short_rows(plan, row, end);
      },
      [&](int64_t row) {
        const int64_t kept = lesser(plan.rows[row].length, length);
        std::fill_n(plan.mask + row * length, length, false);
        std::fill_n(plan.mask + row * length + plan.padding.lead(kept), kept, true);
      });
}

void pack_rows(const PackPlan& plan) {
  const SegmentCopier copier(plan.copy);
  const PackingMap& map = plan.map;
  if (!has_short_rows(copier, map.stride, map.padding, kMostBytesToPackAsShort) ||
      map.row_stride != map.padding.length * map.stride) {
    return copy_segments(plan.copy, map);
  }
  parallel_ranges(map.rows.size, map.stride, [&](int64_t position, int64_t end) {
    for (int64_t row = 0; position < end;) {
      Segment segment = map.segment_at(0, position, row);
      segment.length = lesser(segment.length, end - position);
      copier.copy(copier.line(0), position, segment);
      position += segment.length;
      loops<PaddingLoops>().pack_short_rows(plan, row, position, end);
    }
  });
}

// Threads divide the positions, not the rows, so one long row is split like many short ones.
void row_ids(const RowIdsPlan& plan) {
  const int64_t width = plan.rows.offsets.is_int32 ? 4 : 8;
  parallel_ranges(plan.rows.size, width, [&](int64_t begin, int64_t end) {
    int64_t hint = 0;
    loops<PaddingLoops>().write_ids(plan, plan.rows.find(begin, hint), begin, end);
  });
}

PaddedSides count_true_places(const MaskPlan& plan) {
  std::mutex mutex;
  PaddedSides sides{true, true};
  parallel_ranges(plan.rows, plan.length / 2 + kRowCost, [&](int64_t begin, int64_t end) {
    const PaddedSides found = loops<PaddingLoops>().count_true_places(plan, begin, end);
    const std::lock_guard lock(mutex);
    sides = {sides.right && found.right, sides.left && found.left};
  });
  plan.offsets[0] = 0;
  std::partial_sum(plan.offsets, plan.offsets + plan.rows + 1, plan.offsets);
  return sides;
}

void list_true_places(const MaskPlan& plan, PlaceNumbers numbers, int64_t* index) {
  parallel_ranges(plan.rows, plan.length * sizeof(int64_t), [&](int64_t begin, int64_t end) {
    loops<PaddingLoops>().list_true_places(plan, numbers, index, begin, end);
  });
}

}  // namespace ext::cpu
