#include <cstring>

#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/strided_copy.h"

namespace ext::cpu {
namespace {

void copy(const CopyPlan& plan, int64_t dst_offset, int64_t src_offset) {
  parallel_ranges(plan.shape.numel(), plan.width, [&](int64_t begin, int64_t end) {
    copy_elements(layout_of(plan), plan.dst + dst_offset, plan.src + src_offset, begin, end);
  });
}

}  // namespace

void array_write(const SlotPlan& plan) {
  const int64_t slot = plan.index.load();
  if (slot >= 0 && slot < plan.slots) copy(plan.copy, slot * plan.slot_stride, 0);
}

void array_read(const SlotPlan& plan) {
  const int64_t slot = plan.index.load();
  if (slot >= 0 && slot < plan.slots) return copy(plan.copy, 0, slot * plan.slot_stride);
  parallel_ranges(plan.copy.shape.numel() * plan.copy.width, 1, [&](int64_t begin, int64_t end) {
    std::memset(plan.copy.dst + begin, 0, end - begin);
  });
}

}  // namespace ext::cpu
