// Reads and writes the slots of an array, one or many.
//
// A read or write is a segment copy (see plans/segments.h): each thread loads the index of its
// place, checks it, and copies a few bytes to or from that slot. This takes one launch.
//
// If a scatter has duplicate indices, the last one must win, so the earlier ones copy nothing. For
// the index [4, 7, 4], only places 1 and 2 are written. With few places, each thread searches the
// rest of its row for its slot. With more, each row has a hash table. An entry holds 1 + the last
// place that selects some slot, or 0 if it is empty. The entry's key is the index at that place, so
// the table stores no keys. In a small scatter each block builds the tables in shared memory. In a
// large one, two earlier launches clear and fill them in global memory.
#include "cuda/copy/segments.cuh"
#include "cuda/fail.cuh"
#include "cuda/integers.cuh"
#include "plans/gather_on_gpu.h"

namespace ext::cuda {
namespace {

using GlobalEntry = unsigned long long;

// The hash tables, with open addressing. Each is at most half full, so probing ends for any index.
// The order of the inserts decides where an entry lies, but not what it holds in the end.
template <class Entry>
struct LastWriters {
  Entry* entries;
  int64_t row_size;
  int shift;  // shifting a hash right by this gives a position in [0, row_size)

  __device__ __forceinline__ Entry* probe(int64_t row, int64_t slot, int64_t step) const {
    return entries + row * row_size + (((spread(slot) >> shift) + step) & (row_size - 1));
  }

  // `index` is that of `row`, and has `slot` at `place`.
  __device__ __forceinline__ void insert(const Integers& index, int64_t row, int64_t place,
                                         int64_t slot) const {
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
  LastWriters<GlobalEntry> table;  // `entries` is null unless the tables are in global memory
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

// The segment map of a scatter whose blocks each build the hash tables for themselves.
struct MapWithBlockTables {
  CheckedMap checked;
  Divisor<uint32_t> places;
  uint32_t rows;

  struct InBlock {
    const CheckedMap& checked;
    LastWriters<uint32_t> table;

    __device__ __forceinline__ Segment segment_at(int64_t row, int64_t place, int64_t&) const {
      const int64_t slot = checked.map.index.at(row, place);
      return checked.map.segment_of(row, table.holds(row, place, slot) ? slot : -1);
    }
  };

  template <class AnyWalk>
  __device__ __forceinline__ InBlock for_block(const AnyWalk&) const {
    __shared__ uint32_t entries[kMostBlockTableEntries];
    const LastWriters<uint32_t> table{entries, checked.table.row_size, checked.table.shift};
    for (uint32_t i = threadIdx.x; i < rows * table.row_size; i += kThreads) entries[i] = 0;
    __syncthreads();
#pragma unroll 1
    for (uint32_t first = threadIdx.x; first < rows * places.value; first += kBlockItems) {
      insert_items(table, first);
    }
    __syncthreads();
    return {checked, table};
  }

  // Checks and inserts the elements `first`, `first + kThreads`, and so on, of the flattened index.
  __device__ __forceinline__ void insert_items(const LastWriters<uint32_t>& table,
                                               uint32_t first) const {
    const SlotIndices& index = checked.map.index;
    uint32_t row[kItems], place[kItems];
    int64_t offsets[kItems], slots[kItems];
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      row[k] = first + k * kThreads;
      place[k] = places.split(row[k]);
      offsets[k] =
          row[k] < rows ? row[k] * index.row_stride + place[k] * index.first_row.stride : 0;
    }
    load_integers({index.first_row.data, /*stride=*/1, index.first_row.is_int32}, offsets, slots);
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      if (row[k] >= rows || !checked.check(row[k], place[k], slots[k])) continue;
      table.insert(index.of_row(row[k]), row[k], place[k], slots[k]);
    }
  }
};

__global__ void __launch_bounds__(kThreads) clear_table(GlobalEntry* entries, int64_t count) {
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
  const int64_t slot = index.at(row, place);
  if (checked.check(row, place, slot) && checked.table.entries != nullptr) {
    checked.table.insert(index.of_row(row), row, place, slot);
  }
}

void copy_slots(const GatherPlan& plan, Queue queue) {
  const SegmentPlan& copy = plan.copy;
  const SlotMap& map = plan.map;
  const int64_t places = copy.places.size, count = copy.rows.size * places;
  CheckedMap checked{map,           places,       {},        !copy.to_grid,
                     plan.one_slot, plan.per_row, plan.drop, plan.unique};
  const bool has_elements = copy.item.shape.numel() > 0;
  const uint64_t partner_bits = address_bits(map.array) | map.row_stride | map.slots.stride;
  if (const int64_t row_size = table_size(places); has_elements && !plan.unique && row_size > 0) {
    checked.table = {nullptr, row_size, __builtin_clzll(row_size) + 1};
    if (!needs_table(plan)) {
      const MapWithBlockTables small{checked, Divisor<uint32_t>(places),
                                     static_cast<uint32_t>(copy.rows.size)};
      return copy_segments(copy, small, partner_bits, queue);
    }
    const int64_t entries = copy.rows.size * row_size;
    checked.table.entries = reinterpret_cast<GlobalEntry*>(plan.table);
    launch(queue, clear_table, divide_up(entries, kThreads), checked.table.entries, entries);
  }
  if (checked.table.entries != nullptr || !has_elements) {
    launch(queue, visit_indices, divide_up(count, kThreads), checked, Divisor<uint64_t>(places),
           count);
  }
  if (has_elements) copy_segments(copy, checked, partner_bits, queue);
}

}  // namespace

void array_gather(const GatherPlan& plan, Queue queue) {
  copy_slots(plan, queue);
}

void array_scatter(const GatherPlan& plan, Queue queue) {
  copy_slots(plan, queue);
}

}  // namespace ext::cuda
