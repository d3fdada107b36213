// Reads or writes one slot in each row of an array, as a decode step does with a KV cache.
//
// Every row's slot has the same layout, so one BoxCopy is chosen for the call and then applied to
// each row at the address that its index selects. The elements of all rows are numbered in one
// sequence and split evenly among threads, so one long row is as parallel as many short ones.
//
// cpu/gather.cpp can do the same job, but it lists offsets and guards against duplicate indices,
// which makes a KV-cache write or a small write 15 to 30% slower.
#include <algorithm>
#include <atomic>
#include <cstring>

#include "cpu/copy/box_copy.h"
#include "cpu/copy/strided_copy.h"
#include "cpu/parallel.h"
#include "plans/gather.h"

namespace ext::cpu {
namespace {

// The fixed cost of a row, expressed as the bytes that could be copied in the same time.
constexpr int64_t kRowStartCost = 256;

// From this many rows of a few elements each, cpu/gather.cpp is quicker: it has a higher cost per
// call, but moves each element inline.
constexpr int64_t kLeastRowsForGather = 32, kMostElementsForGather = 4;

bool prefers_gather(const GatherPlan& plan) {
  return plan.copy.item.shape.numel() <= kMostElementsForGather &&
         plan.copy.rows.size >= kLeastRowsForGather;
}

// Copies elements [begin, end) of the sequence. Returns false if it met an index out of range.
template <bool kReads>
bool copy_chunk(const GatherPlan& plan, int64_t begin, int64_t end) {
  const SegmentPlan& copy = plan.copy;
  const int64_t numel = copy.item.shape.numel(), width = copy.item.width;
  CopyLayout layout = layout_of(copy.item);
  layout.job_bytes *= copy.rows.size;
  const BoxCopy copy_slot(layout);
  // Local copies can stay in registers. The plan would be reloaded after each row's stores.
  const SlotMap map = plan.map;
  const int64_t value_stride = copy.rows.stride;
  char* const first_value = copy.grid();
  bool all_in_range = true;
  for (int64_t row = begin / numel; row * numel < end; ++row) {
    const int64_t from = std::max<int64_t>(begin - row * numel, 0);
    const int64_t to = std::min(end - row * numel, numel);
    char* const value = first_value + row * value_stride;
    char* const slot = map.segment_of(row, map.index.at(row, 0)).partner;
    if (slot == nullptr) [[unlikely]] {
      if constexpr (kReads) std::memset(value + from * width, 0, (to - from) * width);
      all_in_range = false;
      continue;
    }
    char* const dst = kReads ? value : slot;
    const char* const src = kReads ? slot : value;
    to - from == numel ? copy_slot(dst, src) : copy_elements(layout, dst, src, from, to);
  }
  return all_in_range;
}

template <bool kReads>
bool copy_slots(const GatherPlan& plan) {
  const CopyPlan& item = plan.copy.item;
  const int64_t numel = item.shape.numel();
  std::atomic<bool> all_in_range = true;
  parallel_ranges(plan.copy.rows.size * numel, item.width + kRowStartCost / numel,
                  [&](int64_t begin, int64_t end) {
                    if (!copy_chunk<kReads>(plan, begin, end)) all_in_range = false;
                  });
  return all_in_range;
}

}  // namespace

bool array_read(const GatherPlan& plan) {
  return prefers_gather(plan) ? array_gather(plan) : copy_slots</*kReads=*/true>(plan);
}

void array_write(const GatherPlan& plan) {
  prefers_gather(plan) ? array_scatter(plan) : void(copy_slots</*kReads=*/false>(plan));
}

}  // namespace ext::cpu
