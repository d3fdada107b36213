// A strided copy that promotes each element to another dtype. The vector cast loops need contiguous
// elements, and are called once for each run. If the source's runs are short, a small box is first
// gathered into a contiguous buffer, so that fewer and longer runs are cast.
#include "cpu/copy/box_cast.h"

namespace ext::cpu {
namespace {

// No type that promotes is wider than 8 bytes.
constexpr int64_t kMostGatheredBytes = kMostGatheredElements * 8;

}  // namespace

BoxCast::BoxCast(const CopyLayout& layout, ElementType from, ElementType to)
    : cast_(loops<CopyLoops>().find_cast(from, to)) {
  const int64_t src_width = width_of(from);
  fold(layout, layout.src_strides, src_width);
  if (choose_cast_source(box_, product(layout.sizes)) == CastSource::kInPlace) return;
  Strides contiguous;
  fill_contiguous_strides(layout.sizes, src_width, contiguous);
  gather_.emplace(
      CopyLayout{layout.sizes, src_width, contiguous, layout.src_strides, kMostGatheredBytes});
  fold(layout, contiguous, src_width);
}

// Box::merge assumes one width on both sides, so the strides are folded in elements, not bytes.
void BoxCast::fold(const CopyLayout& layout, const int64_t* src_strides, int64_t src_width) {
  const int dst_shift = __builtin_ctzll(layout.width), src_shift = __builtin_ctzll(src_width);
  Strides dst_steps, src_steps;
  for (size_t d = 0; d < layout.sizes.size(); ++d) {
    dst_steps[d] = layout.dst_strides[d] >> dst_shift;
    src_steps[d] = src_strides[d] >> src_shift;
  }
  fold_into(box_, {layout.sizes, 1, dst_steps, src_steps, layout.job_bytes});
  for (Axis& axis : std::span(box_.axes, box_.rank)) {
    axis.dst_stride <<= dst_shift;
    axis.src_stride <<= src_shift;
  }
}

void BoxCast::operator()(char* dst, const char* src) const {
  alignas(kCacheLine) char gathered[kMostGatheredBytes];
  if (gather_) {
    (*gather_)(gathered, src);
    src = gathered;
  }
  box_.for_each(dst, src, [this](char* to, const char* from) { cast_(to, from, box_.run); });
}

}  // namespace ext::cpu
