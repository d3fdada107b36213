// The plans and the kernels of array_gather, array_scatter and the gradient of the first.
//
// Both copies are segment copies. The result, or the values, are the grid, and the partner of each
// place is the slot that its index names.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>

#include "plans/queue.h"
#include "plans/segments.h"

namespace ext {

// An index of shape [rows, places]. One that serves the whole array has a single row.
struct SlotIndices {
  Integers first_row;
  int64_t row_stride;

  EXT_PORTABLE Integers of_row(int64_t row) const {
    return {first_row.data + row * row_stride, first_row.stride, first_row.is_int32};
  }
};

EXT_PORTABLE bool is_slot(int64_t slot, int64_t slots) {
  return static_cast<uint64_t>(slot) < static_cast<uint64_t>(slots);
}

// Spreads numbers, and neighbours most evenly, over the top bits: Fibonacci hashing.
EXT_PORTABLE uint64_t spread(uint64_t number) {
  return number * 0x9E3779B97F4A7C15;
}

// The map of the segment copy. A place whose index is out of range has no partner.
struct SlotMap {
  SlotIndices index;
  char* array;
  int64_t row_stride;
  Extent slots;

  EXT_PORTABLE Segment segment_of(int64_t row, int64_t slot) const {
    if (!is_slot(slot, slots.size)) return {nullptr, 1, 0};
    return {array + row * row_stride + slot * slots.stride, 1, 0};
  }

  EXT_PORTABLE Segment segment_at(int64_t row, int64_t place, int64_t&) const {
    return segment_of(row, index.of_row(row)[place]);
  }
};

// What is written overlaps neither the index nor what is read.
struct GatherPlan {
  SegmentPlan copy;  // a gather if `copy.to_grid`, and else a scatter
  SlotMap map;
  bool per_row;  // whether the operator's index is 2-D
  bool drop;     // an index outside the array is no error
  // Only for a scatter on a GPU. Unless `unique`, `table` is cuda::table_size(places) words of
  // scratch memory for each row.
  bool unique;
  uint64_t* table;
};

// Adds each place of `terms` to the slot of `sums` that it names, if any, in the order of places.
struct SlotSumPlan {
  char* sums;  // zeros, contiguous, with the shape of `terms` but for `slots` in place of `places`
  int64_t slots;
  const char* terms;
  Extent rows, planes, places, elements;  // the dims of `terms`, none of them empty
  bool is_double;                         // or else float
  SlotIndices index;
  const int64_t* order;  // only on a GPU: for each row, its places, sorted stably by their index
};

namespace cpu {

struct BadIndex {
  int64_t row, place, value;
};

// The first index outside [0, slots).
std::optional<BadIndex> find_bad_index(const SlotIndices& index, int64_t rows, int64_t places,
                                       int64_t slots);

// For an index outside the array, a gather gives zeros and returns false; a scatter does nothing.
bool array_gather(const GatherPlan& plan);
void array_scatter(const GatherPlan& plan);
void sum_slots(const SlotSumPlan& plan);

}  // namespace cpu

namespace cuda {

// With up to this many places in a row, each looks through the later ones for its slot. That saves
// the two launches that fill a table, but costs every thread of the copy a load for each.
inline constexpr int64_t kMostPlacesToSearch = 32;

// A power of two, so that a table is at most half full.
inline int64_t table_size(int64_t places) {
  return places <= kMostPlacesToSearch ? 0 : 2 * std::bit_ceil<uint64_t>(places);
}

// An item may have no elements: the index is checked all the same.
void array_gather(const GatherPlan& plan, Queue queue);
void array_scatter(const GatherPlan& plan, Queue queue);
void sum_slots(const SlotSumPlan& plan, Queue queue);

}  // namespace cuda

}  // namespace ext
