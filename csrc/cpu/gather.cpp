// Gathers and scatters many slots of an array, by one of two strategies.
//
// What one index selects is first reduced to loops around a run of adjacent bytes. Most calls then
// go to the loops in gather_runs.cpp, which spend little on each index. The general segment copy
// takes the rest: very long runs, and slots of many short runs, which it copies with vector loops.
// A gather that reads much of a strided array first repacks it, which lengthens the runs.
//
// If a scatter has duplicate indices, the last one must win. Threads therefore divide the slots and
// not the index: each reads the whole index in order, and writes only the slots that hash to it.
#include "plans/gather.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <new>
#include <span>
#include <utility>

#include "cpu/copy/segments.h"
#include "cpu/copy/strided_copy.h"
#include "cpu/gather.h"
#include "cpu/gather_runs.h"
#include "cpu/gather_strategy.h"
#include "cpu/owned_slots.h"

namespace ext::cpu {
namespace {

// The cost of checking one index, as the bytes that could be copied in the same time.
constexpr int64_t kIndexCost = 4;

// Repacking an array pays if each slot is read this many times on average, and the result is large
// enough to hide an allocation.
constexpr int64_t kLeastReadsToRepack = 2, kLeastElementsToRepack = 1024;

// Slots whose elements lie far apart are gathered at a fraction of the speed of a transposition.
// With at least this many places, and as many elements in a slot, repacking then pays even if the
// index names only half of the slots.
constexpr int64_t kLeastSideToTranspose = 16, kWidestElementToTranspose = 8;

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

bool are_all_slots(SlotIndices index, int64_t rows, int64_t places, int64_t slots) {
  Integers& first_row = index.first_row;
  if (places == 1) first_row.stride = index.row_stride;
  if (index.row_stride == places * first_row.stride) places *= std::exchange(rows, 1);
  std::atomic<bool> valid = true;
  parallel_ranges(rows * places, kIndexCost, [&](int64_t begin, int64_t end) {
    for_each_line(places, begin, end, [&](int64_t row, int64_t first, int64_t last) {
      Integers piece = index.of_row(row);
      piece.data += first * piece.stride;
      if (!loops<GatherLoops>().are_slots(piece, last - first, slots)) valid = false;
    });
  });
  return valid;
}

// Whether the result is contiguous along a long dim of a slot, and the array along the slots or an
// outer dim. If it were contiguous within a slot, each slot's copy could transpose by itself.
bool is_transposed(const GatherPlan& plan, const Box& item) {
  bool has_long_dim = false, is_contiguous_outside = plan.map.slots.stride == item.run;
  for (const Axis& axis : std::span(item.axes, item.rank)) {
    has_long_dim |=
        axis.dst_stride == item.run && axis.src_stride > 0 && axis.size >= kLeastSideToTranspose;
    is_contiguous_outside |=
        axis.src_stride == item.run && axis.dst_stride > plan.copy.places.stride;
  }
  return has_long_dim && is_contiguous_outside && item.run <= kWidestElementToTranspose;
}

// Whether a gather should first copy its array into the result's layout. Each element's strided
// read then happens once, instead of once for every place that names its slot.
bool suits_repacking(const GatherPlan& plan, const Box& item) {
  const Extent places = plan.copy.places, slots = plan.map.slots;
  const int64_t elements = plan.copy.rows.size * places.size * plan.copy.item.shape.numel();
  if (slots.size == 0 || item.run >= kCacheLine || elements < kLeastElementsToRepack) return false;
  const auto is_scattered = [&](const Axis& axis) {
    return axis.dst_stride < places.stride ||
           (0 < axis.src_stride && axis.src_stride < slots.stride);
  };
  const std::span axes(item.axes, item.rank);
  if (places.size / kLeastReadsToRepack >= slots.size) {
    return std::ranges::any_of(axes, is_scattered);
  }
  // A wider element gains less, and so needs more places.
  const int64_t least_places = item.run < kWidestElementToTranspose ? slots.size / 2 : slots.size;
  return places.size >= std::max(least_places, kLeastSideToTranspose) && is_transposed(plan, item);
}

// Returns the copy of the array, and makes `plan` read from it. Null means that memory ran out.
std::unique_ptr<char[]> repack(GatherPlan& plan) {
  CopyPlan& item = plan.copy.item;
  SlotMap& map = plan.map;
  const Extent rows = plan.copy.rows, places = plan.copy.places;
  // The result is dense. So the copy has its strides, scaled where they step over all places.
  const auto packed = [&](int64_t stride) {
    return stride < places.stride ? stride : stride / places.size * map.slots.size;
  };
  int64_t sizes[kMaxRank + 2], dst_strides[kMaxRank + 2], src_strides[kMaxRank + 2];
  size_t rank = 0;
  const auto add_dim = [&](int64_t size, int64_t& stride, int64_t packed_stride) {
    sizes[rank] = size;
    dst_strides[rank] = packed_stride;
    src_strides[rank++] = std::exchange(stride, packed_stride);
  };
  add_dim(rows.size, map.row_stride, packed(rows.stride));
  add_dim(map.slots.size, map.slots.stride, places.stride);
  for (int d = 0; d < item.shape.rank; ++d) {
    add_dim(item.shape.sizes[d], item.src_strides[d], packed(item.dst_strides[d]));
  }
  const int64_t bytes = product({sizes, rank}) * item.width;
  std::unique_ptr<char[]> copy(new (std::nothrow) char[bytes]);
  if (!copy) return nullptr;
  const CopyLayout layout{
      {sizes, rank}, item.width, dst_strides, src_strides, kept_in_cache(bytes)};
  const char* const array = std::exchange(map.array, copy.get());
  parallel_ranges(bytes / item.width, item.width, [&](int64_t begin, int64_t end) {
    copy_elements(layout, copy.get(), array, begin, end);
  });
  return copy;
}

bool gather_directly(const GatherPlan& plan, const Box& item) {
  if (suits_run_loops(plan, item)) return copy_by_runs(plan, item);
  std::atomic<bool> valid = true;
  copy_segments(plan.copy, ValidatingMap{plan.map, valid});
  return valid;
}

}  // namespace

std::optional<BadIndex> find_bad_index(const SlotIndices& index, int64_t rows, int64_t places,
                                       int64_t slots) {
  // An expanded index can be far too large to loop over, so a dim of stride 0 is read only once.
  if (index.row_stride == 0) rows = lesser(rows, 1);
  if (index.first_row.stride == 0) places = lesser(places, 1);
  if (are_all_slots(index, rows, places, slots)) return std::nullopt;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t place = 0; place < places; ++place) {
      const int64_t slot = index.of_row(row)[place];
      if (!is_slot(slot, slots)) return BadIndex{row, place, slot};
    }
  }
  return std::nullopt;
}

bool array_gather(const GatherPlan& plan) {
  Box item;
  fold_into(item, layout_of(plan.copy.item));
  if (!suits_repacking(plan, item)) return gather_directly(plan, item);
  GatherPlan from_copy = plan;
  const std::unique_ptr<char[]> copy = repack(from_copy);
  if (!copy) return gather_directly(plan, item);
  fold_into(item, layout_of(from_copy.copy.item));
  return gather_directly(from_copy, item);
}

void array_scatter(const GatherPlan& plan) {
  Box item;
  fold_into(item, layout_of(plan.copy.item));
  suits_run_loops(plan, item) ? void(copy_by_runs(plan, item)) : scatter_segments(plan);
}

}  // namespace ext::cpu
