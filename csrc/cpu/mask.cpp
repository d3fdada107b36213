#include "cpu/mask.h"

#include "cpu/isa.h"

namespace ext::cpu {

int64_t count_true(const char* mask, int64_t size) {
  return loops<MaskLoops>().count_true(mask, size);
}

void list_true(const NonzeroPlan& plan) {
  loops<MaskLoops>().list_true(plan);
}

void fill_where(char* data, int64_t stride, const char* mask, int64_t mask_stride, int64_t count,
                int64_t width, const Fill& fill) {
  loops<MaskLoops>().fill_where(data, stride, mask, mask_stride, count, width, fill);
}

}  // namespace ext::cpu
