// Gathers and scatters many slots of an array, by one of two strategies.
//
// What one index selects is first reduced to loops around a run of adjacent bytes. Most calls then
// go to the loops in gather_runs.cpp, which spend little on each index. The general segment copy
// takes the rest: very long runs, and slots of many short runs, which it copies with vector loops.
// A gather that reads a strided array many times over first repacks it, which lengthens the runs.
//
// If a scatter has duplicate indices, the last one must win. Threads therefore divide the slots and
// not the index: each reads the whole index in order, and writes only the slots that hash to it.
#include "plans/gather.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <memory>
#include <new>
#include <utility>

#include "cpu/copy/segments.h"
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

// The sign of `slot | (last - slot)` says whether a slot is out of range. Unlike a comparison of
// 64-bit numbers, that has vector instructions on every processor.
template <class Index>
bool are_slots(const char* data, int64_t stride, int64_t count, int64_t slots) {
  using Bits = std::make_unsigned_t<Index>;
  const Bits last = lesser<int64_t>(slots - 1, std::numeric_limits<Index>::max());
  Bits signs = 0;
  const auto scan = [&](int64_t step) EXT_INLINED {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      const Bits slot = load_element<Index>(data + i * step);
      signs |= slot | (last - slot);
    }
  };
  stride == sizeof(Index) ? scan(sizeof(Index)) : scan(stride);
  return static_cast<Index>(signs) >= 0;
}

bool are_all_slots(SlotIndices index, int64_t rows, int64_t places, int64_t slots) {
  Integers& first_row = index.first_row;
  if (places == 1) first_row.stride = index.row_stride;
  if (index.row_stride == places * first_row.stride) places *= std::exchange(rows, 1);
  const auto check = first_row.is_int32 ? are_slots<int32_t> : are_slots<int64_t>;
  std::atomic<bool> valid = true;
  parallel_ranges(rows * places, kIndexCost, [&](int64_t begin, int64_t end) {
    for_each_line(places, begin, end, [&](int64_t row, int64_t first, int64_t last) {
      const char* const data = index.of_row(row).data + first * first_row.stride;
      if (!check(data, first_row.stride, last - first, slots)) valid = false;
    });
  });
  return valid;
}

// Whether a gather should first copy its array into the result's layout. Each element's strided
// read then happens once, instead of once for every place that names its slot.
bool suits_repacking(const GatherPlan& plan, const Box& item) {
  const Extent places = plan.copy.places, slots = plan.map.slots;
  if (slots.size == 0 || places.size / kLeastReadsToRepack < slots.size) return false;
  if (item.run >= kCacheLine) return false;
  const int64_t elements = plan.copy.rows.size * places.size * plan.copy.item.shape.numel();
  const auto is_scattered = [&](const Axis& axis) {
    return axis.dst_stride < places.stride ||
           (0 < axis.src_stride && axis.src_stride < slots.stride);
  };
  return elements >= kLeastElementsToRepack &&
         std::any_of(item.axes, item.axes + item.rank, is_scattered);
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
  const BoxCopy fill({{sizes, rank}, item.width, dst_strides, src_strides, kept_in_cache(bytes)});
  fill(copy.get(), std::exchange(map.array, copy.get()));
  return copy;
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
  if (suits_repacking(plan, item)) {
    GatherPlan from_copy = plan;
    if (const std::unique_ptr<char[]> copy = repack(from_copy)) return array_gather(from_copy);
  }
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
