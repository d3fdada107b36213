#include "cpu/mask.h"

#include "cpu/isa.h"

namespace ext::cpu {

int64_t count_true(const char* mask, int64_t size) {
  return loops<MaskLoops>().count_true(mask, size);
}

void list_true(const NonzeroPlan& plan) {
  loops<MaskLoops>().list_true(plan);
}

void fill_where(char* data, const char* mask, Axis outer, Axis inner, int64_t width,
                const Fill& fill) {
  loops<MaskLoops>().fill_where(data, mask, outer, inner, width, fill);
}

}  // namespace ext::cpu
