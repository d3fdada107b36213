// The CUDA kernels. Each only enqueues work. What the host could not check, they assert.
#pragma once

#include "common/plans.h"

namespace ext::cuda {

// Where a call's work goes. The stream's device is current.
struct Queue {
  const char* op;  // starts the message of a failed launch
  void* stream;    // a cudaStream_t
};

void stack(const SlicePlan& plan, Queue queue);
void unbind_copy(const SlicePlan& plan, Queue queue);
void range(const RangePlan& plan, Queue queue);
void shard(const ShardPlan& plan, Queue queue);

// A slot may have no elements: its index is checked all the same.
void array_write(const SlotPlan& plan, Queue queue);
void array_read(const SlotPlan& plan, Queue queue);

// ranges scans its rows in chunks of 2^chunk_shift: few enough that a block can scan their totals.
inline constexpr int kScannedAtOnce = 1024;

inline int chunk_shift(int64_t rows) {
  int shift = 0;
  while ((int64_t{1} << shift) < kScannedAtOnce || (rows - 1) >> shift >= kScannedAtOnce) ++shift;
  return shift;
}

inline int64_t count_chunks(int64_t rows) {
  return ((rows - 1) >> chunk_shift(rows)) + 1;
}

// `scratch` has a word for each chunk, which gets its total, and then one for each row. Unless the
// scan `asserts`, a bad row only makes its chunk's total impossible.
void scan_ranges(const RangesPlan& plan, uint64_t* scratch, bool asserts, Queue queue);
void fill_ranges(const RangesPlan& plan, uint64_t* scratch, Queue queue);

// Sends host bytes as kernel arguments, so a captured graph keeps them.
void upload(char* dst, const char* src, int64_t bytes, Queue queue);

// Whether an asynchronous copy from pinned memory should take the place of upload.
bool prefers_pinned_copy(int64_t bytes, Queue queue);

// The bounds of a range that are on the device, so that one transfer can bring them all.
struct ScatteredBounds {
  static constexpr int kCount = 3, kSlotBytes = 8;
  const char* addresses[kCount];
  int widths[kCount];  // 0 for a bound that is on the host
};

// Copies each bound to the start of its slot in `packed`.
void pack_bounds(const ScatteredBounds& bounds, char* packed, Queue queue);

}  // namespace ext::cuda
