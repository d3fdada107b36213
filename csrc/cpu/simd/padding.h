// The vector loops of to_padded, to_packed and row_ids, for many rows of only a few elements each.
//
// A branch on each row's length would often be mispredicted, so every row is handled at a fixed
// length. Padding loads a full row from the packed values, and blends in the fill by a mask:
//
//     loaded   a b c d      c and d belong to later rows
//     mask     1 1 0 0
//     stored   a b . .
//
// Packing and row_ids store more than a row needs, and the next row overwrites the excess.
#pragma once

#include "cpu/padding.h"
#include "cpu/simd/copy/runs.h"
#include "cpu/simd/mask.h"

namespace ext::cpu {
namespace {

// Offsets of a known type, so that a load has no branch.
template <class Integer>
struct TypedOffsets {
  using Element = Integer;
  const char* data;
  int64_t stride;

  int64_t operator[](int64_t index) const { return load_element<Integer>(data + index * stride); }
};

template <class Visit>
EXT_PORTABLE auto with_typed_offsets(const Integers& offsets, const Visit& visit) {
  return offsets.is_int32 ? visit(TypedOffsets<int32_t>{offsets.data, offsets.stride})
                          : visit(TypedOffsets<int64_t>{offsets.data, offsets.stride});
}

// A stretch of 0xFF bytes between two stretches of zeros. A load across one of its edges gives a
// mask with any number of leading or trailing ones.
struct MaskTable {
  static constexpr int64_t kStretch = kMostBytesToPadAsShort + kMovedBytes;
  char bytes[3 * kStretch] = {};

  constexpr MaskTable() {
    for (int64_t i = kStretch; i < 2 * kStretch; ++i) bytes[i] = static_cast<char>(0xFF);
  }
};
constexpr MaskTable kMaskTable;

// `masks[kept]` points to the byte mask of a padded row that holds `kept` items.
class RowMasks {
 public:
  EXT_INLINED RowMasks(Padding padding, int64_t item_bytes)
      : of_none_(kMaskTable.bytes + MaskTable::kStretch +
                 (padding.is_left ? -padding.length * item_bytes : MaskTable::kStretch)),
        step_(padding.is_left ? item_bytes : -item_bytes) {}

  EXT_INLINED const char* operator[](int64_t kept) const { return of_none_ + kept * step_; }

 private:
  const char* of_none_;
  int64_t step_;
};

// How many items of a row are kept. The result is in [0, length], even for invalid offsets.
EXT_PORTABLE int64_t count_kept(uint64_t start, uint64_t end, uint64_t length) {
  return lesser(end - start, length);
}

EXT_PORTABLE int64_t in_whole_vectors(int64_t bytes) {
  return divide_up(bytes, kMovedBytes) * kMovedBytes;
}

// Returns the end of the rows that can be accessed in whole vectors without touching row `end`.
EXT_PORTABLE int64_t end_with_room(int64_t end, int64_t row_bytes) {
  return end - divide_up(in_whole_vectors(row_bytes) - row_bytes, row_bytes);
}

// Validates without a branch: a negative offset or length sets the sign bit of `signs`.
template <class Offsets>
EXT_PORTABLE int64_t longest_among(Offsets offsets, int64_t begin, int64_t end) {
  int64_t longest = 0, signs = 0;
  for (int64_t row = begin; row < end; ++row) {
    const int64_t next = offsets[row + 1], length = static_cast<uint64_t>(next) - offsets[row];
    signs |= next | length;
    longest = length > longest ? length : longest;
  }
  return signs < 0 ? kBadRows : longest;
}

int64_t find_longest_row(const OffsetsCheck& check, int64_t begin, int64_t end) {
  const int64_t longest = with_typed_offsets(check.rows.offsets, [=](auto offsets) {
    constexpr int64_t kWidth = sizeof(typename decltype(offsets)::Element);
    if (offsets.stride != kWidth) return longest_among(offsets, begin, end);
    return longest_among(decltype(offsets){offsets.data, kWidth}, begin, end);  // vectorises
  });
  const bool is_valid = longest <= check.max_length && check.rows.offsets[end] <= check.rows.size;
  return is_valid ? longest : kBadRows;
}

// These loops first copy what they need from the plan to the stack. Otherwise each store through
// char* would force a reload.

int64_t pad_short_rows(const PadPlan& plan, int64_t first_row, int64_t end) {
  return with_typed_offsets(plan.map.rows.offsets, [&](auto offsets) {
    const auto [rows, padding, values, item_bytes, keeps_last] = plan.map;
    const int64_t row_bytes = plan.copy.rows.stride, last_row = end_with_room(end, row_bytes);
    // A row can be loaded in whole vectors from any item before this one.
    const int64_t end_of_sources =
        rows.size + 1 - divide_up(in_whole_vectors(row_bytes), item_bytes);
    const uint64_t sources = end_of_sources > 0 ? end_of_sources : 0;
    const RowMasks masks(padding, item_bytes);
    Moved fill;
    for (int i = 0; i < kMovedBytes; ++i) fill[i] = plan.copy.fill.bytes[i % sizeof(Fill)];
    char* dst = plan.copy.item.dst + first_row * row_bytes;
    int64_t row = first_row;
    for (int64_t start = offsets[row], next; row < last_row; ++row, start = next) {
      const int64_t kept = count_kept(start, next = offsets[row + 1], padding.length);
      const uint64_t first = keeps_last ? static_cast<uint64_t>(next) - kept : start;
      const uint64_t source = first - padding.lead(kept);
      const char *const mask = masks[kept], *src = mask;  // an empty row may load anything
      if (source < sources) [[likely]] {
        src = values + source * item_bytes;
      } else if (kept > 0) {
        break;
      }
      int64_t at = 0;
      do {
        const Moved data = load_element<Moved>(src + at);
        store(dst + at, fill ^ ((fill ^ data) & load_element<Moved>(mask + at)));
      } while ((at += kMovedBytes) < row_bytes);
      dst += row_bytes;
    }
    return row;
  });
}

int64_t mark_short_rows(const MarkPlan& plan, int64_t first_row, int64_t end) {
  return with_typed_offsets(plan.rows.offsets, [&](auto offsets) {
    const int64_t length = plan.padding.length, last_row = end_with_room(end, length);
    const RowMasks masks(plan.padding, 1);
    char* dst = reinterpret_cast<char*>(plan.mask) + first_row * length;
    int64_t row = first_row;
    for (int64_t start = offsets[row], next; row < last_row; ++row, start = next) {
      const char* const mask = masks[count_kept(start, next = offsets[row + 1], length)];
      int64_t at = 0;
      do {
        store(dst + at, load_element<Moved>(mask + at) & 1);
      } while ((at += kMovedBytes) < length);
      dst += length;
    }
    return row;
  });
}

void pack_short_rows(const PackPlan& plan, int64_t& last_row, int64_t& position, int64_t end) {
  position = with_typed_offsets(plan.map.rows.offsets, [&](auto offsets) {
    const auto [rows, padding, padded, row_bytes, item_bytes] = plan.map;
    const int64_t moved = in_whole_vectors(row_bytes);
    const int64_t last_start = end - divide_up(moved, item_bytes);
    // After left padding, the bytes that are read reach up to a row further.
    const int64_t end_row = end_with_room(rows.count, row_bytes) - padding.is_left;
    char* const values = plan.copy.item.dst;
    int64_t start = position, row = last_row + 1;
    if (row >= end_row || offsets[row] != start) return start;
    for (; row < end_row && start <= last_start; ++row) {
      const int64_t length = static_cast<uint64_t>(offsets[row + 1]) - start;
      if (length < 0 || length > padding.length) break;
      const char* const src = padded + row * row_bytes + padding.lead(length) * item_bytes;
      char* const dst = values + start * item_bytes;
      for (int64_t at = 0; at < moved; at += kMovedBytes) {
        move_bytes<kMovedBytes>(dst + at, src + at);
      }
      start += length;
    }
    last_row = row - 1;
    return start;
  });
}

// write_ids stores kFirstIdBytes for every row, and then kLaterIdBytes at a time. Larger values
// mean fewer unpredictable branches, but more wasted stores.
constexpr int64_t kFirstIdBytes = 64, kLaterIdBytes = 128;

// Fills [at, stop) with `id`. It may write past `stop`, but never at or past `end`.
template <class Id>
EXT_PORTABLE void spread_id(Id id, char* at, char* stop, char* end) {
  if (end - at < kFirstIdBytes + kLaterIdBytes) [[unlikely]] {
    for (; at < stop; at += sizeof(Id)) store(at, id);
    return;
  }
  const Vector<Id, kMovedBytes> ids = Vector<Id, kMovedBytes>{} + id;
  const auto store_ids = [&](int bytes) EXT_INLINED {
    prefetch(at, kPrefetchDistance, bytes);
    for (int i = 0; i < bytes; i += kMovedBytes) store(at + i, ids);
  };
  store_ids(kFirstIdBytes);
  if (stop - at <= kFirstIdBytes) return;
  at += kFirstIdBytes - reinterpret_cast<uintptr_t>(at) % kMovedBytes;
  for (char* const last = lesser(stop, end - kLaterIdBytes); at < last; at += kLaterIdBytes) {
    store_ids(kLaterIdBytes);
  }
  for (; at < stop; at += sizeof(Id)) store(at, id);
}

void write_ids(const RowIdsPlan& plan, int64_t first_row, int64_t begin, int64_t end) {
  with_typed_offsets(plan.rows.offsets, [&](auto offsets) {
    using Id = typename decltype(offsets)::Element;
    char* const ids = plan.ids;
    const int64_t rows = plan.rows.count, last = end;
    int64_t position = begin;
    const auto write_until = [&](int64_t stop, int64_t id) EXT_INLINED {
      stop = stop < position ? position : lesser(stop, last);
      spread_id(static_cast<Id>(id), ids + position * sizeof(Id), ids + stop * sizeof(Id),
                ids + last * sizeof(Id));
      position = stop;
    };
    write_until(offsets[0], plan.fill);
    for (int64_t row = first_row; row < rows && position < last; ++row) {
      write_until(offsets[row + 1], row);
    }
    write_until(last, plan.fill);
  });
}

// Calls visit(place, bits, in_row) for each block of a mask's row. Bit i of `bits` says whether
// `place + i` is true, and that of `in_row` whether the row has such a place.
template <class Visit>
EXT_PORTABLE void for_each_block(const MaskPlan& plan, int64_t row, const Visit& visit) {
  const char* const first = plan.mask + row * plan.row_stride;
  const int64_t readable = (plan.rows - 1 - row) * plan.row_stride + plan.length;
  int64_t place = 0;
  for (; plan.length - place >= kMaskBlock; place += kMaskBlock) {
    visit(place, bits_of_block(first + place), ~uint64_t{0});
  }
  if (place == plan.length) return;
  // A partial block reads on into the later rows, or is copied if the mask ends too soon.
  const char* block = first + place;
  char copy[kMaskBlock];
  if (readable - place < kMaskBlock) [[unlikely]] {
    std::memset(copy, 0, kMaskBlock);
    block = static_cast<const char*>(std::memcpy(copy, block, plan.length - place));
  }
  const uint64_t in_row = (uint64_t{1} << (plan.length - place)) - 1;
  visit(place, bits_of_block(block) & in_row, in_row);
}

// Padding is on the right if no true place follows a false one, and on the left if the reverse.
PaddedSides count_true_in_rows(const MaskPlan& given, int64_t begin, int64_t end) {
  const MaskPlan plan = given;
  uint64_t rises = 0, falls = 0;
  for (int64_t row = begin; row < end; ++row) {
    int64_t count = 0;
    uint64_t last_bit = 0;
    for_each_block(plan, row, [&](int64_t place, uint64_t bits, uint64_t in_row) EXT_INLINED {
      const uint64_t previous = bits << 1 | (place == 0 ? bits & 1 : last_bit);
      rises |= bits & ~previous;
      falls |= ~bits & previous & in_row;
      last_bit = bits >> (kMaskBlock - 1);
      count += std::popcount(bits);
    });
    plan.offsets[row + 1] = count;
  }
  return {.right = rises == 0, .left = falls == 0};
}

// A row writes exactly as many numbers as were counted, even if another thread changes the mask.
void list_true_in_rows(const MaskPlan& given, PlaceNumbers numbers, int64_t* index, int64_t begin,
                       int64_t end) {
  const MaskPlan plan = given;
  for (int64_t row = begin; row < end; ++row) {
    int64_t *next = index + plan.offsets[row], *const full = index + plan.offsets[row + 1];
    for_each_block(plan, row, [&](int64_t place, uint64_t bits, uint64_t) EXT_INLINED {
      const int64_t first = row * numbers.row_step + place * numbers.step;
      for (int64_t left = lesser<int64_t>(std::popcount(bits), full - next); left > 0; --left) {
        *next++ = first + std::countr_zero(bits) * numbers.step;
        bits &= bits - 1;
      }
    });
    while (next < full) *next++ = -1;
  }
}

}  // namespace

const PaddingLoops PaddingLoops::EXT_ISA = {
    .longest_row = find_longest_row,
    .pad_short_rows = cpu::pad_short_rows,
    .mark_short_rows = cpu::mark_short_rows,
    .pack_short_rows = cpu::pack_short_rows,
    .write_ids = cpu::write_ids,
    .count_true_places = count_true_in_rows,
    .list_true_places = list_true_in_rows,
};

}  // namespace ext::cpu
