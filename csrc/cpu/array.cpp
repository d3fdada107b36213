#include "plans/array.h"

#include <algorithm>
#include <cstring>

#include "cpu/copy/box_copy.h"
#include "cpu/copy/strided_copy.h"
#include "cpu/parallel.h"

namespace ext::cpu {
namespace {

// What starting on a row costs, in bytes that could be copied in that time.
constexpr int64_t kRowStartCost = 256;

// Copies elements [begin, end), numbered through row 0's slot, then row 1's, and so on.
void copy_stretch(const SlotPlan& plan, bool writes, int64_t begin, int64_t end) {
  const CopyPlan& copy = plan.copy;
  const int64_t numel = copy.shape.numel(), width = copy.width;
  CopyLayout layout = layout_of(copy);
  layout.job_bytes *= plan.rows.size;
  const BoxCopy copy_slot(layout);
  for (int64_t row = begin / numel; row * numel < end; ++row) {
    const int64_t from = std::max<int64_t>(begin - row * numel, 0);
    const int64_t to = std::min(end - row * numel, numel);
    const int64_t slot = plan.index.load(row);
    char* dst = copy.dst + row * plan.rows.dst_stride;
    if (slot < 0 || slot >= plan.slots) {
      if (!writes) std::memset(dst + from * width, 0, (to - from) * width);
      continue;
    }
    const char* src = copy.src + row * plan.rows.src_stride;
    if (writes) {
      dst += slot * plan.slot_stride;
    } else {
      src += slot * plan.slot_stride;
    }
    to - from == numel ? copy_slot(dst, src) : copy_elements(layout, dst, src, from, to);
  }
}

// Threads share out elements, so that one long row is split like many short ones.
void copy_slots(const SlotPlan& plan, bool writes) {
  const int64_t numel = plan.copy.shape.numel();
  parallel_ranges(plan.rows.size * numel, plan.copy.width + kRowStartCost / numel,
                  [&](int64_t begin, int64_t end) { copy_stretch(plan, writes, begin, end); });
}

}  // namespace

void array_write(const SlotPlan& plan) {
  copy_slots(plan, /*writes=*/true);
}

void array_read(const SlotPlan& plan) {
  copy_slots(plan, /*writes=*/false);
}

}  // namespace ext::cpu
