// array_gather and array_scatter are segment copies whose map checks the index.
//
// In a scatter, only the last place that names a slot has it for a partner. With few places, each
// thread looks through the later ones. With many, a hash table for each row is filled first: an
// entry is one more than the highest place that names some slot, and 0 is empty. An entry's key is
// that place's index, so the table stores none.
#include "cuda/copy/segments.cuh"
#include "cuda/fail.cuh"
#include "plans/gather.h"

namespace ext::cuda {
namespace {

using Entry = unsigned long long;

// Open addressing. It is at most half full, so every probe ends, whatever the index holds.
struct LastWriters {
  Entry* entries;
  int64_t row_size;
  int shift;  // leaves the bits of a hash that number a row's entries

  __device__ __forceinline__ Entry* probe(int64_t row, int64_t slot, int64_t step) const {
    return entries + row * row_size + (((spread(slot) >> shift) + step) & (row_size - 1));
  }

  __device__ __forceinline__ void offer(const Integers& index, int64_t row, int64_t place) const {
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
  LastWriters table;  // without entries if there is none
  bool writes, per_row, drop, unique;

  // Whether `slot` is in the array. If not, fails on the device unless the plan drops it.
  __device__ __forceinline__ bool check(int64_t row, int64_t place, int64_t slot) const {
    if (is_slot(slot, map.slots.size)) return true;
    if (drop) return false;
    if (per_row) {
      fail(writes ? "ext::array_scatter: index.flatten()[$2] is $0, outside [0, $1)"
                  : "ext::array_gather: index.flatten()[$2] is $0, outside [0, $1)",
           slot, map.slots.size, row * places + place);
    } else {
      fail(writes ? "ext::array_scatter: index[$2] is $0, outside [0, $1)"
                  : "ext::array_gather: index[$2] is $0, outside [0, $1)",
           slot, map.slots.size, place);
    }
    return false;
  }

  __device__ __forceinline__ bool is_last(int64_t row, int64_t place, int64_t slot) const {
    if (table.entries != nullptr) return table.holds(row, place, slot);
    const Integers index = map.index.of_row(row);
    bool is_named_again = false;
#pragma unroll 1
    while (++place < places) is_named_again |= index[place] == slot;
    return !is_named_again;
  }

  __device__ __forceinline__ Segment segment_at(int64_t row, int64_t place, int64_t&) const {
    const int64_t slot = map.index.of_row(row)[place];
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

// Checks each index, and offers it to the table if there is one.
__global__ void __launch_bounds__(kThreads)
    visit_indices(const __grid_constant__ CheckedMap checked, Divisor<uint64_t> places,
                  int64_t count) {
  if (thread_number() >= count) return;
  uint64_t row = thread_number();
  const int64_t place = places.split(row);
  const Integers index = checked.map.index.of_row(row);
  if (checked.check(row, place, index[place]) && checked.table.entries != nullptr) {
    checked.table.offer(index, row, place);
  }
}

void copy_named_slots(const GatherPlan& plan, Queue queue) {
  const SegmentPlan& copy = plan.copy;
  const SlotMap& map = plan.map;
  const int64_t places = copy.places.size, count = copy.rows.size * places;
  CheckedMap checked{map, places, {}, !copy.to_grid, plan.per_row, plan.drop, plan.unique};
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

// There is a thread for each element of each place, in sorted order. Those of a slot's first place
// add up all its terms, and the others have nothing to do.
template <class Real>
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
  Real sum = 0;
  do {
    sum += load_element<Real>(terms + order[rank] * plan.places.stride);
  } while (++rank < plan.places.size && index[order[rank]] == slot);
  reinterpret_cast<Real*>(plan.sums)[(line * plan.slots + slot) * plan.elements.size + element] =
      sum;
}

}  // namespace

void array_gather(const GatherPlan& plan, Queue queue) {
  copy_named_slots(plan, queue);
}

void array_scatter(const GatherPlan& plan, Queue queue) {
  copy_named_slots(plan, queue);
}

void sum_slots(const SlotSumPlan& plan, Queue queue) {
  const SumSizes sizes{Divisor<uint64_t>(plan.elements.size), Divisor<uint64_t>(plan.places.size),
                       Divisor<uint64_t>(plan.planes.size),
                       plan.rows.size * plan.planes.size * plan.places.size * plan.elements.size};
  launch(queue, plan.is_double ? sum_sorted<double> : sum_sorted<float>,
         divide_up(sizes.count, kThreads), plan, sizes);
}

}  // namespace ext::cuda
