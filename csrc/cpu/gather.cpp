// Gathers and scatters many slots of an array, by one of two strategies.
//
// What one index selects is first reduced to loops around a run of adjacent bytes. Most calls then
// go to the loops in gather_runs.cpp, which spend little on each index. The general segment copy
// takes the rest: very long runs, and slots of many short runs, which it copies with vector loops.
//
// If a scatter has duplicate indices, the last one must win. Threads therefore divide the slots and
// not the index: each reads the whole index in order, and writes only the slots that hash to it.
#include "plans/gather.h"

#include <atomic>

#include "cpu/copy/segments.h"
#include "cpu/gather_runs.h"
#include "cpu/owned_slots.h"

namespace ext::cpu {
namespace {

// A SlotMap that clears `valid` when it meets an index out of range.
struct ValidatingMap {
  const SlotMap& map;
  std::atomic<bool>& valid;

  Segment segment_at(int64_t row, int64_t place, int64_t& hint) const {
    const Segment segment = map.segment_at(row, place, hint);
    if (segment.partner == nullptr && valid.load(std::memory_order_relaxed)) valid = false;
    return segment;
  }
};

// Like copy_segments, but safe for duplicate indices, because only one thread writes each slot.
void scatter_segments(const GatherPlan& plan) {
  const SegmentCopier copier(plan.copy);
  const SlotMap& map = plan.map;
  const int64_t places = plan.copy.places.size;
  const auto copy_chunk = [&](int64_t begin, int64_t end) {
    for_each_line(places, begin, end, [&](int64_t number, int64_t first, int64_t last) {
      const SegmentCopier::Line line = copier.line(number);
      const Integers index = map.index.of_row(line.row);
      const OwnedSlots share(first, last, places);
      for (int64_t place = 0; place < places; ++place) {
        const int64_t slot = index[place];
        if (is_slot(slot, map.slots.size) && share.holds(slot * map.slots.stride)) {
          copier.copy(line, place, map.segment_of(line.row, slot));
        }
      }
    });
  };
  if (copier.splits_items()) return copy_chunk(0, copier.lines() * places);
  parallel_ranges(copier.lines() * places, copier.item_bytes(), copy_chunk);
}

template <class Index>
std::optional<BadIndex> find_in_row(const Integers& index, int64_t row, int64_t places,
                                    int64_t slots) {
#pragma GCC unroll 4
  for (int64_t place = 0; place < places; ++place) {
    const int64_t slot = load_element<Index>(index.data + place * index.stride);
    if (!is_slot(slot, slots)) return BadIndex{row, place, slot};
  }
  return std::nullopt;
}

}  // namespace

std::optional<BadIndex> find_bad_index(const SlotIndices& index, int64_t rows, int64_t places,
                                       int64_t slots) {
  // An expanded index can be far too large to loop over, so a dim of stride 0 is read only once.
  if (index.row_stride == 0) rows = lesser(rows, 1);
  if (index.first_row.stride == 0) places = lesser(places, 1);
  const auto find = index.first_row.is_int32 ? find_in_row<int32_t> : find_in_row<int64_t>;
  for (int64_t row = 0; row < rows && places > 0; ++row) {
    if (const auto bad = find(index.of_row(row), row, places, slots)) return bad;
  }
  return std::nullopt;
}

bool array_gather(const GatherPlan& plan) {
  Box item;
  fold_into(item, layout_of(plan.copy.item));
  if (suits_run_loops(plan, item)) return copy_by_runs(plan, item);
  std::atomic<bool> valid = true;
  copy_segments(plan.copy, ValidatingMap{plan.map, valid});
  return valid;
}

void array_scatter(const GatherPlan& plan) {
  Box item;
  fold_into(item, layout_of(plan.copy.item));
  suits_run_loops(plan, item) ? void(copy_by_runs(plan, item)) : scatter_segments(plan);
}

}  // namespace ext::cpu
