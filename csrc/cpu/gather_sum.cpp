// The gradient of array_gather: `sums[index[place]] += terms[place]` for every place.
//
// This is done for each line, which is one row of the index in one plane (one position of the dims
// before the indexed dim). Threads that split a line divide its slots, as in owned_slots.h. So
// each slot's terms are added by one thread in index order, which is deterministic.
#include "cpu/copy/segments.h"
#include "cpu/owned_slots.h"
#include "plans/gather.h"

namespace ext::cpu {
namespace {

// For a smaller slot, finding which thread owns it costs more than adding to it. The thread that
// has a line's first place then sums the whole line.
constexpr int64_t kLeastSlotBytesToSplit = 128;

template <class Float>
void add_terms(Float* __restrict sums, const char* __restrict terms, Extent elements) {
  const auto add_every = [&](int64_t stride) EXT_INLINED {
    for (int64_t i = 0; i < elements.size; ++i) sums[i] += load_element<Float>(terms + i * stride);
  };
  // Only a constant stride vectorises.
  elements.stride == sizeof(Float) ? add_every(sizeof(Float)) : add_every(elements.stride);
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

template <class Float>
void sum_line(const SlotSumPlan& plan, int64_t line, int64_t first, int64_t end) {
  const Extent places = plan.places, elements = plan.elements;
  const int64_t slots = plan.slots, slot_bytes = elements.size * sizeof(Float);
  const bool splits_line = slot_bytes >= kLeastSlotBytesToSplit;
  if (!splits_line && first > 0) return;
  const OwnedSlots own_slots(first, end, places.size);
  const int64_t row = line / plan.planes.size, plane = line % plan.planes.size;
  const char* const terms = plan.terms + row * plan.rows.stride + plane * plan.planes.stride;
  Float* const sums = reinterpret_cast<Float*>(plan.sums) + line * slots * elements.size;
  const Integers index = plan.index.of_row(row);
  if (elements.size == 1) {
    const auto add =
        index.is_int32 ? add_single_terms<Float, int32_t> : add_single_terms<Float, int64_t>;
    return add(sums, slots, terms, places, index);
  }
  for (int64_t place = 0; place < places.size; ++place) {
    const int64_t slot = index[place];
    if (!is_slot(slot, slots) || (splits_line && !own_slots.holds(slot * slot_bytes))) continue;
    add_terms(sums + slot * elements.size, terms + place * places.stride, elements);
  }
}

}  // namespace

void sum_slots(const SlotSumPlan& plan) {
  const auto sum = plan.is_double ? sum_line<double> : sum_line<float>;
  const int64_t width = plan.is_double ? sizeof(double) : sizeof(float);
  const auto sum_places = [&](int64_t begin, int64_t end) {
    for_each_line(plan.places.size, begin, end,
                  [&](int64_t line, int64_t first, int64_t last) { sum(plan, line, first, last); });
  };
  parallel_ranges(plan.rows.size * plan.planes.size * plan.places.size, plan.elements.size * width,
                  sum_places);
}

}  // namespace ext::cpu
