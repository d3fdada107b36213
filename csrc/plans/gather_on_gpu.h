// What a caller of the CUDA kernels in gather.h must know besides. A small scatter or gradient
// finds its duplicate indices in shared memory, and so needs neither scratch memory nor a sort.
#pragma once

#include <algorithm>

#include "plans/gather.h"

namespace ext::cuda {

// Each block of a scatter may build the hash tables of all rows for itself, if they have at most
// this many entries. All blocks then repeat that work, which pays only while the two launches that
// it saves are a noticeable part of the call, and so up to kMostBytesForBlockTables of values.
inline constexpr int64_t kMostBlockTableEntries = 4096, kMostBytesForBlockTables = 8 << 20;

inline bool suits_block_tables(const SegmentPlan& copy) {
  const int64_t rows = copy.rows.size, row_entries = table_size(copy.places.size);
  if (row_entries == 0 || rows > kMostBlockTableEntries / row_entries) return false;
  const int64_t item_bytes = copy.item.shape.numel() * copy.item.width;
  return item_bytes <= kMostBytesForBlockTables / (rows * copy.places.size);
}

// Whether array_scatter needs `plan.table`. Otherwise it ignores it.
inline bool needs_table(const GatherPlan& plan) {
  return !plan.unique && table_size(plan.copy.places.size) > 0 && !suits_block_tables(plan.copy);
}

// Without `order`, sum_slots compares each index with all others of its row, of which there must
// be at most this many.
inline constexpr int64_t kMostUnsortedPlaces = 1024;

// Whether sum_slots should get `plan.order`.
inline bool needs_order(const SlotSumPlan& plan) {
  // Beyond kMostTerms, the sort is a small part of the call. Each place occupies at least a warp,
  // which has room for kLeastTermsOfPlace.
  constexpr int64_t kMostTerms = 8 << 20, kLeastTermsOfPlace = 128;
  const int64_t terms = std::max(plan.planes.size * plan.elements.size, kLeastTermsOfPlace);
  return plan.places.size > kMostUnsortedPlaces ||
         terms > kMostTerms / (plan.rows.size * plan.places.size);
}

// Like sum_slots, for terms and sums of `type`, which is float16 or bfloat16. It adds in float32,
// and rounds each sum once.
void sum_narrow_slots(const SlotSumPlan& plan, ElementType type, Queue queue);

}  // namespace ext::cuda
