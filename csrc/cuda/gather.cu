// Reads and writes the slots of an array, one or many, and sums the gradient of a read.
//
// A read or write is a segment copy (see plans/segments.h): each thread loads the index of its
// place, checks it, and copies a few bytes to or from that slot. This takes one launch.
//
// If a scatter has duplicate indices, the last one must win, so the earlier ones copy nothing. For
// the index [4, 7, 4], only places 1 and 2 are written. With few places, each thread searches the
// rest of its row for its slot. With many, two earlier launches clear and fill a hash table for
// each row. An entry holds 1 + the last place that selects some slot, or 0 if it is empty. The
// entry's key is the index at that place, so the table stores no keys.
//
// The gradient visits each row's places sorted by index. One thread adds all the terms of an output
// element in that order, so it needs no atomics and the result is deterministic.
#include "cuda/copy/segments.cuh"
#include "cuda/fail.cuh"
#include "plans/gather.h"

namespace ext::cuda {
namespace {

using Entry = unsigned long long;

// The hash table, with open addressing. It is at most half full, so probing ends for any index.
struct LastWriters {
  Entry* entries;
  int64_t row_size;
  int shift;  // shifting a hash right by this gives a position in [0, row_size)

  __device__ __forceinline__ Entry* probe(int64_t row, int64_t slot, int64_t step) const {
    return entries + row * row_size + (((spread(slot) >> shift) + step) & (row_size - 1));
  }

  __device__ __forceinline__ void insert(const Integers& index, int64_t row, int64_t place) const {
    const int64_t slot = index[place];
    for (int64_t step = 0;; ++step) {
      Entry* const entry = probe(row, slot, step);
      const Entry held = atomicCAS(entry, Entry{0}, static_cast<Entry>(place + 1));
      if (held == 0) return;
      if (index[held - 1] == slot) return void(atomicMax(entry, static_cast<Entry>(place + 1)));
    }
  }

  __device__ __forceinline__ bool holds(int64_t row, int64_t place, int64_t slot) const {
    for (int64_t step = 0;; ++step) {
      const Entry held = *probe(row, slot, step);
      if (held == 0 || held == static_cast<Entry>(place + 1)) return held != 0;
    }
  }
};

struct CheckedMap {
  SlotMap map;
  int64_t places;
  LastWriters table;  // `entries` is null if the plan has no table
  bool writes, one_slot, per_row, drop, unique;

  __device__ __forceinline__ const char* bad_index_message() const {
    if (one_slot && per_row) {
      return writes ? "ext::array_write_rows: index[$2] is $0, outside [0, $1)"
                    : "ext::array_read_rows: index[$2] is $0, outside [0, $1)";
    }
    if (one_slot) {
      return writes ? "ext::array_write: index is $0, outside [0, $1)"
                    : "ext::array_read: index is $0, outside [0, $1)";
    }
    if (per_row) {
      return writes ? "ext::array_scatter: index.flatten()[$2] is $0, outside [0, $1)"
                    : "ext::array_gather: index.flatten()[$2] is $0, outside [0, $1)";
    }
    return writes ? "ext::array_scatter: index[$2] is $0, outside [0, $1)"
                  : "ext::array_gather: index[$2] is $0, outside [0, $1)";
  }

  // Returns whether `slot` is in the array. If it is not, asserts on the device unless `drop`.
  __device__ __forceinline__ bool check(int64_t row, int64_t place, int64_t slot) const {
    if (is_slot(slot, map.slots.size)) return true;
    if (!drop) fail(bad_index_message(), slot, map.slots.size, row * places + place);
    return false;
  }

  __device__ __forceinline__ bool is_last(int64_t row, int64_t place, int64_t slot) const {
    if (table.entries != nullptr) return table.holds(row, place, slot);
    const Integers index = map.index.of_row(row);
    bool has_later_duplicate = false;
#pragma unroll 1
    while (++place < places) has_later_duplicate |= index[place] == slot;
    return !has_later_duplicate;
  }

  __device__ __forceinline__ Segment segment_at(int64_t row, int64_t place, int64_t&) const {
    const int64_t slot = map.index.at(row, place);
    const bool has_partner = check(row, place, slot) && (unique || is_last(row, place, slot));
    return map.segment_of(row, has_partner ? slot : -1);
  }
};

__device__ __forceinline__ int64_t thread_number() {
  return int64_t{blockIdx.x} * kThreads + threadIdx.x;
}

__global__ void __launch_bounds__(kThreads) clear_table(Entry* entries, int64_t count) {
  if (thread_number() < count) entries[thread_number()] = 0;
}

// Checks each index, and inserts it into the hash table if there is one.
__global__ void __launch_bounds__(kThreads)
    visit_indices(const __grid_constant__ CheckedMap checked, Divisor<uint64_t> places,
                  int64_t count) {
  if (thread_number() >= count) return;
  uint64_t row = thread_number();
  const int64_t place = places.split(row);
  const SlotIndices& index = checked.map.index;
  if (checked.check(row, place, index.at(row, place)) && checked.table.entries != nullptr) {
    checked.table.insert(index.of_row(row), row, place);
  }
}

void copy_slots(const GatherPlan& plan, Queue queue) {
  const SegmentPlan& copy = plan.copy;
  const SlotMap& map = plan.map;
  const int64_t places = copy.places.size, count = copy.rows.size * places;
  CheckedMap checked{map,           places,       {},        !copy.to_grid,
                     plan.one_slot, plan.per_row, plan.drop, plan.unique};
  if (plan.table != nullptr) {
    const int64_t row_size = table_size(places), entries = copy.rows.size * row_size;
    checked.table = {reinterpret_cast<Entry*>(plan.table), row_size, __builtin_clzll(row_size) + 1};
    launch(queue, clear_table, divide_up(entries, kThreads), checked.table.entries, entries);
  }
  const bool has_elements = copy.item.shape.numel() > 0;
  if (plan.table != nullptr || !has_elements) {
    launch(queue, visit_indices, divide_up(count, kThreads), checked, Divisor<uint64_t>(places),
           count);
  }
  if (!has_elements) return;
  copy_segments(copy, checked, address_bits(map.array) | map.row_stride | map.slots.stride, queue);
}

struct SumSizes {
  Divisor<uint64_t> elements, places, planes;
  int64_t count;
};

// Each element of each place has a thread, with the places in sorted order. Among places with the
// same index, the first one's threads add up all the terms, and the other threads do nothing.
template <class Float>
__global__ void __launch_bounds__(kThreads)
    sum_sorted(const __grid_constant__ SlotSumPlan plan, const __grid_constant__ SumSizes sizes) {
  if (thread_number() >= sizes.count) return;
  uint64_t line = thread_number();
  const int64_t element = sizes.elements.split(line);
  int64_t rank = sizes.places.split(line);
  uint64_t row = line;
  const int64_t plane = sizes.planes.split(row);

  const Integers index = plan.index.of_row(row);
  const int64_t* const order = plan.order + row * plan.places.size;
  const int64_t slot = index[order[rank]];
  if (!is_slot(slot, plan.slots) || (rank > 0 && index[order[rank - 1]] == slot)) return;
  const char* const terms = plan.terms + row * plan.rows.stride + plane * plan.planes.stride +
                            element * plan.elements.stride;
  Float sum = 0;
  do {
    sum += load_element<Float>(terms + order[rank] * plan.places.stride);
  } while (++rank < plan.places.size && index[order[rank]] == slot);
  reinterpret_cast<Float*>(plan.sums)[(line * plan.slots + slot) * plan.elements.size + element] =
      sum;
}

}  // namespace

void array_gather(const GatherPlan& plan, Queue queue) {
  copy_slots(plan, queue);
}

void array_scatter(const GatherPlan& plan, Queue queue) {
  copy_slots(plan, queue);
}

void sum_slots(const SlotSumPlan& plan, Queue queue) {
  const SumSizes sizes{Divisor<uint64_t>(plan.elements.size), Divisor<uint64_t>(plan.places.size),
                       Divisor<uint64_t>(plan.planes.size),
                       plan.rows.size * plan.planes.size * plan.places.size * plan.elements.size};
  launch(queue, plan.is_double ? sum_sorted<double> : sum_sorted<float>,
         divide_up(sizes.count, kThreads), plan, sizes);
}

}  // namespace ext::cuda
