// A range of elements in row-major order is not a box in general. It is cut into the complete steps
// of the first dim, which are one BoxCopy, and a partial step at either end, which is cut
// recursively. For shape (4, 10), elements [7, 33) are the end of row 0, rows 1 and 2, and the
// start of row 3.
#include "cpu/copy/strided_copy.h"

#include <algorithm>

#include "cpu/copy/box_copy.h"

namespace ext::cpu {

void copy_elements(const CopyLayout& layout, char* dst, const char* src, int64_t begin,
                   int64_t end) {
  if (layout.sizes.empty()) return BoxCopy(layout)(dst, src);
  const CopyLayout inner{layout.sizes.subspan(1), layout.width, layout.dst_strides + 1,
                         layout.src_strides + 1, layout.job_bytes};
  const int64_t step = product(inner.sizes);
  const int64_t dst_stride = layout.dst_strides[0], src_stride = layout.src_strides[0];
  const auto copy_partial = [&](int64_t index, int64_t from, int64_t to) {
    copy_elements(inner, dst + index * dst_stride, src + index * src_stride, from, to);
  };

  int64_t first = begin / step;
  const int64_t last = end / step;
  const int64_t head = begin - first * step;
  const int64_t tail = end - last * step;
  if (first == last) return copy_partial(first, head, tail);
  if (head > 0) copy_partial(first++, head, step);
  if (first < last) {
    int64_t sizes[kMaxRank];
    sizes[0] = last - first;
    std::copy(inner.sizes.begin(), inner.sizes.end(), sizes + 1);
    CopyLayout steps = layout;
    steps.sizes = {sizes, layout.sizes.size()};
    const BoxCopy copy(steps);
    copy(dst + first * dst_stride, src + first * src_stride);
  }
  if (tail > 0) copy_partial(last, 0, tail);
}

}  // namespace ext::cpu
