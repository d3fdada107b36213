// Array reads and writes: a direct copy in which each thread reads its row's index.
#include "cuda/copy/direct_copy.cuh"
#include "cuda/fail.cuh"
#include "plans/array.h"

namespace ext::cuda {
namespace {

// The Ends of an array copy; see copy_units.
struct SlotEnds {
  char* dst;
  const char* src;
  SlotIndex index;
  int64_t slots, slot_stride;
  bool writes, per_row, drop;

  // Whether `slot` is in the array. If not, fails on the device unless the plan drops it.
  __device__ __forceinline__ bool check(int64_t slot, int64_t row) const {
    if (static_cast<uint64_t>(slot) < static_cast<uint64_t>(slots)) return true;
    if (drop) return false;
    if (per_row) {
      fail(writes ? "ext::array_write_rows: index[$2] is $0, outside [0, $1)"
                  : "ext::array_read_rows: index[$2] is $0, outside [0, $1)",
           slot, slots, row);
    } else {
      fail(writes ? "ext::array_write: index is $0, outside [0, $1)"
                  : "ext::array_read: index is $0, outside [0, $1)",
           slot, slots, row);
    }
    return false;
  }

  template <class Index>
  __device__ __forceinline__ Addresses resolve(const Place<Index>& place) const {
    const int64_t slot = index.load(place.selected);
    if (!check(slot, place.selected)) return {writes ? nullptr : dst + place.dst, nullptr};
    const int64_t offset = slot * slot_stride;
    return {dst + place.dst + (writes ? offset : 0), src + place.src + (writes ? 0 : offset)};
  }
};

// For slots of no elements, where there is no copy to check the indices.
__global__ void __launch_bounds__(kThreads)
    check_indices(const __grid_constant__ SlotEnds ends, int64_t rows) {
  const int64_t row = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (row < rows) ends.check(ends.index.load(row), row);
}

void copy_slots(const SlotPlan& plan, bool writes, Queue queue) {
  const SlotEnds ends{plan.copy.dst,    plan.copy.src, plan.index,   plan.slots,
                      plan.slot_stride, writes,        plan.per_row, plan.drop};
  if (plan.copy.shape.numel() == 0) {
    return launch(queue, check_indices, divide_up(plan.rows.size, kThreads), ends, plan.rows.size);
  }
  Transfer transfer(plan.copy);
  transfer.add_selector(plan.rows, &Axis::dst_stride);
  copy_directly(transfer, ends, address_bits(ends.dst) | address_bits(ends.src) | plan.slot_stride,
                queue);
}

}  // namespace

void array_write(const SlotPlan& plan, Queue queue) {
  copy_slots(plan, /*writes=*/true, queue);
}

void array_read(const SlotPlan& plan, Queue queue) {
  copy_slots(plan, /*writes=*/false, queue);
}

}  // namespace ext::cuda
