// The plans and the kernels of the operators that read and write slots, and of their gradient.
//
// A gather or scatter is a segment copy (see plans/segments.h). Its grid is the gather's result or
// the scatter's values, with one place for each element of the index. The partner of a place is the
// slot of the array that its index selects. array_read and array_write have one place in each row.
#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <optional>

#include "plans/queue.h"
#include "plans/segments.h"

namespace ext {

// An index of shape [rows, places]. An index that applies to the whole array has a single row.
struct SlotIndices {
  Integers first_row;
  int64_t row_stride;
  // Only in a one-slot plan: the index itself, if `first_row.data` is null. Passing a CPU index by
  // value saves uploading it to a GPU.
  int64_t host_slot;

  EXT_PORTABLE Integers of_row(int64_t row) const {
    return {first_row.data + row * row_stride, first_row.stride, first_row.is_int32};
  }

  EXT_PORTABLE int64_t at(int64_t row, int64_t place) const {
    return first_row.data == nullptr ? host_slot : of_row(row)[place];
  }
};

EXT_PORTABLE bool is_slot(int64_t slot, int64_t slots) {
  return static_cast<uint64_t>(slot) < static_cast<uint64_t>(slots);
}

// Fibonacci hashing. Use the top bits of the result, over which consecutive numbers spread evenly.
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

// The destination overlaps neither the index nor the source.
struct GatherPlan {
  SegmentPlan copy;  // a gather if `copy.to_grid`, and otherwise a scatter
  SlotMap map;
  bool one_slot;  // the operator is array_read, array_write or a _rows form of them
  bool per_row;   // each row of the array has its own indices
  bool drop;      // an index outside the array is not an error
  // Only for a scatter on a GPU. `unique` rules out duplicate indices. If cuda::needs_table says
  // so, `table` is scratch memory for finding them, with cuda::table_size(places) words for each
  // row.
  bool unique;
  uint64_t* table;
};

// Adds each place of `terms` to the slot of `sums` that its index selects, and skips an index that
// is out of range. Terms are added in the order of their places, so the result is deterministic.
struct SlotSumPlan {
  char* sums;  // contiguous, of shape [rows, planes, slots, elements]
  int64_t slots;
  const char* terms;
  Extent rows, planes, places, elements;  // the dims of `terms`, none of them empty
  bool is_double;                         // otherwise float
  SlotIndices index;
  const int64_t* order;  // null unless cuda::needs_order: each row's places, stably sorted by index
  int threads;           // only on the CPU: how many torch has
};

namespace cpu {

struct BadIndex {
  int64_t row, place, value;
};

// Returns the first index outside [0, slots), if there is one. It ignores `host_slot`.
std::optional<BadIndex> find_bad_index(const SlotIndices& index, int64_t rows, int64_t places,
                                       int64_t slots);

// For an index outside the array, a gather gives zeros and returns false; a scatter does nothing.
bool array_gather(const GatherPlan& plan);
void array_scatter(const GatherPlan& plan);

// The same for a one-slot plan, for which these are quicker; see cpu/array.cpp.
bool array_read(const GatherPlan& plan);
void array_write(const GatherPlan& plan);

void sum_slots(const SlotSumPlan& plan);

// The same, for terms whose `elements` are adjacent. A sum that is NaN keeps its payload, and the
// result says whether such a sum met a term that is NaN too.
bool add_to_slots(const SlotSumPlan& plan);

// Returns that many uninitialised bytes, on any thread. A large block from the heap would be
// faulted in afresh on every call, which can take longer than the kernel.
using AllocateScratch = std::shared_ptr<void> (*)(int64_t bytes);

// Like sum_slots, for sums and terms of float16 or bfloat16, as `type` says. The sums must be
// zeros. Each is added up in float32, and rounded once.
void sum_narrow_slots(const SlotSumPlan& plan, ElementType type, AllocateScratch allocate_scratch);

}  // namespace cpu

namespace cuda {

// With up to this many places in a row, a scatter finds duplicates by searching the rest of the
// row. That saves filling a hash table, but each thread loads every later index.
inline constexpr int64_t kMostPlacesToSearch = 32;

// The entries in one row's hash table: a power of two that leaves it at most half full.
inline int64_t table_size(int64_t places) {
  return places <= kMostPlacesToSearch ? 0 : 2 * std::bit_ceil<uint64_t>(places);
}

// These also run one-slot plans. They check the index even if the items are empty.
void array_gather(const GatherPlan& plan, Queue queue);
void array_scatter(const GatherPlan& plan, Queue queue);
void sum_slots(const SlotSumPlan& plan, Queue queue);

}  // namespace cuda

}  // namespace ext
