// array_gather's gradient and the served `index_add_`: `sums[index[place]] += terms[place]` for
// every place.
//
// This is done for each line, which is one row of the index in one plane (one position of the dims
// before the indexed dim). Threads that split a line divide its slots, as in owned_slots.h. So
// each slot's terms are added by one thread in index order, which is deterministic.
#include <atomic>
#include <span>

#include "cpu/copy/segments.h"
#include "cpu/gather.h"
#include "cpu/owned_slots.h"
#include "plans/gather.h"

namespace ext::cpu {
namespace {

// For a smaller slot, finding which thread owns it costs more than adding to it. The thread that
// has a line's first place then sums the whole line.
constexpr int64_t kLeastSlotBytesToSplit = 128;

// Threads that split a line skip each other's terms, which defeats the hardware's prefetching. Two
// then take as long as one, unless the terms have this many bytes. More threads make up for that.
constexpr int64_t kLeastSlotBytesForFewThreads = 1024, kManyThreads = 4;

// Offsets are listed this many at a time: enough for prefetching, and few enough for L1.
constexpr int64_t kMaxListed = 512;

template <class Float>
void add_strided_terms(Float* sums, const char* terms, Extent elements) {
  for (int64_t i = 0; i < elements.size; ++i) {
    sums[i] += load_element<Float>(terms + i * elements.stride);
  }
}

template <class Float, class Index>
void add_single_terms(Float* sums, int64_t slots, const char* terms, Extent places,
                      Integers index) {
#pragma GCC unroll 4
  for (int64_t place = 0; place < places.size; ++place) {
    const int64_t slot = load_element<Index>(index.data + place * index.stride);
    if (is_slot(slot, slots)) sums[slot] += load_element<Float>(terms + place * places.stride);
  }
}

// Returns what add_to_slots does.
template <class Float>
bool sum_line(const SlotSumPlan& plan, int64_t line, int64_t first, int64_t end) {
  const Extent places = plan.places, elements = plan.elements;
  const int64_t slots = plan.slots, slot_bytes = elements.size * sizeof(Float);
  const bool splits_line = slot_bytes >= (plan.threads < kManyThreads ? kLeastSlotBytesForFewThreads
                                                                      : kLeastSlotBytesToSplit);
  if (!splits_line && first > 0) return false;
  const bool owns_all = !splits_line || end - first == places.size;
  const OwnedSlots own_slots(first, end, places.size);
  const int64_t row = line / plan.planes.size, plane = line % plan.planes.size;
  const char* const terms = plan.terms + row * plan.rows.stride + plane * plan.planes.stride;
  char* const sums = plan.sums + line * slots * slot_bytes;
  const Integers index = plan.index.of_row(row);
  if (elements.size == 1) {
    const auto add =
        index.is_int32 ? add_single_terms<Float, int32_t> : add_single_terms<Float, int64_t>;
    add(reinterpret_cast<Float*>(sums), slots, terms, places, index);
    return false;
  }
  bool has_clash = false;
  RunOffsets list[kMaxListed];
  for (int64_t place = 0; place < places.size;) {
    int64_t count = 0;
    for (const int64_t stop = lesser(place + kMaxListed, places.size); place < stop; ++place) {
      const int64_t slot = index[place];
      if (!is_slot(slot, slots)) continue;
      list[count] = {slot * slot_bytes, place * places.stride};
      // Keeps the entry only if this thread owns the slot. A branch would be unpredictable.
      count += owns_all || own_slots.holds(slot * slot_bytes);
    }
    if (elements.stride == sizeof(Float)) {
      has_clash |=
          loops<GatherLoops>().add_runs(sums, terms, list, count, slot_bytes, plan.is_double);
      continue;
    }
    for (const RunOffsets& each : std::span(list, count)) {
      add_strided_terms(reinterpret_cast<Float*>(sums + each.dst), terms + each.src, elements);
    }
  }
  return has_clash;
}

}  // namespace

bool add_to_slots(const SlotSumPlan& plan) {
  const auto sum = plan.is_double ? sum_line<double> : sum_line<float>;
  const int64_t width = plan.is_double ? sizeof(double) : sizeof(float);
  std::atomic<bool> has_clash = false;
  const auto sum_places = [&](int64_t begin, int64_t end) {
    for_each_line(plan.places.size, begin, end, [&](int64_t line, int64_t first, int64_t last) {
      if (sum(plan, line, first, last)) has_clash = true;
    });
  };
  parallel_ranges(plan.rows.size * plan.planes.size * plan.places.size, plan.elements.size * width,
                  sum_places);
  return has_clash;
}

void sum_slots(const SlotSumPlan& plan) {
  add_to_slots(plan);
}

}  // namespace ext::cpu
