#include "cpu/copy/segments.h"

#include <algorithm>

#include "cpu/copy/strided_copy.h"

namespace ext::cpu {
namespace {

// With fewer places than this, threads would get uneven chunks, so large items are split instead.
constexpr int64_t kFewestPlacesToSplit = 16;

// From this many strided items on, a segment is worth a BoxCopy of its own, which can transpose.
constexpr int64_t kLeastLengthForOwnCopy = 8;

}  // namespace

void Filler::repeat_element(char* dst, int64_t bytes) const {
  if (bytes <= std::ssize(fill_.bytes)) return void(std::memcpy(dst, fill_.bytes, bytes));
  loops<CopyLoops>().repeat_runs(dst, fill_.bytes, {1, 0, 0}, bytes, width_);
}

SegmentCopier::SegmentCopier(const SegmentPlan& plan)
    : plan_(plan), fill_(plan.fill, plan.item.width), item_bytes_(plan.item.width) {
  const CopyPlan& item = plan.item;
  int& rank = item_.shape.rank = 0;
  item_.width = item.width;
  for (int d = 0; d < item.shape.rank; ++d) {
    const Axis axis{item.shape.sizes[d], item.dst_strides[d], item.src_strides[d]};
    const int64_t grid_stride = plan.to_grid ? axis.dst_stride : axis.src_stride;
    // Places that are expanded from one give the grid no order to follow.
    const bool is_expanded = !plan.to_grid && plan.places.stride == 0;
    if (plan.places.size > 1 && grid_stride > plan.places.stride && !is_expanded) {
      plane_axes_.add(axis);
      planes_ *= axis.size;
      continue;
    }
    item_.shape.sizes[rank] = axis.size;
    item_.dst_strides[rank] = axis.dst_stride;
    item_.src_strides[rank++] = axis.src_stride;
    item_bytes_ *= axis.size;
  }
  job_bytes_ = lines() * plan.places.size * item_bytes_;
  if (!is_contiguous(item_.shape, item.width, item_.dst_strides) ||
      !is_contiguous(item_.shape, item.width, item_.src_strides)) {
    copy_item_.emplace(item_layout());
  }
  splits_items_ =
      item_bytes_ >= 2 * kBytesPerThread && lines() * plan.places.size < kFewestPlacesToSplit;
}

SegmentCopier::Line SegmentCopier::line_in_plane(int64_t number) const {
  int64_t dst = 0, src = 0;
  for (int d = plane_axes_.rank - 1; d >= 0; --d) {
    const Axis axis = plane_axes_.axes[d];
    dst += number % axis.size * axis.dst_stride;
    src += number % axis.size * axis.src_stride;
    number /= axis.size;
  }
  char* const row = plan_.grid() + number * plan_.rows.stride;
  return plan_.to_grid ? Line{number, row + dst, src} : Line{number, row + src, dst};
}

CopyLayout SegmentCopier::item_layout() const {
  CopyLayout layout = layout_of(item_);
  layout.job_bytes = job_bytes_;
  return layout;
}

void SegmentCopier::copy_as_one_box(char* dst, const char* src, Axis steps) const {
  const int rank = item_.shape.rank;
  Strides sizes, dst_strides, src_strides;
  *std::copy_n(item_.shape.sizes, rank, sizes) = steps.size;
  *std::copy_n(item_.dst_strides, rank, dst_strides) = steps.dst_stride;
  *std::copy_n(item_.src_strides, rank, src_strides) = steps.src_stride;
  const BoxCopy copy(
      {{sizes, sizes + rank + 1}, item_.width, dst_strides, src_strides, job_bytes_});
  copy(dst, src);
}

void SegmentCopier::copy_strided(char* dst, const char* src, const Segment& segment) const {
  const Axis steps = plan_.to_grid ? Axis{segment.length, plan_.places.stride, segment.stride}
                                   : Axis{segment.length, segment.stride, plan_.places.stride};
  if (is_one_run() && !splits_items_) {
    return loops<CopyLoops>().copy_runs(dst, src, {1, 0, 0}, steps, item_bytes_);
  }
  if (!splits_items_ && steps.size >= kLeastLengthForOwnCopy) {
    return copy_as_one_box(dst, src, steps);
  }
  for (int64_t i = 0; i < steps.size; ++i) {
    char* const to = dst + i * steps.dst_stride;
    const char* const from = src + i * steps.src_stride;
    if (!splits_items_) {
      (*copy_item_)(to, from);
      continue;
    }
    const CopyLayout item = item_layout();
    parallel_ranges(product(item.sizes), item.width,
                    [&](int64_t begin, int64_t end) { copy_elements(item, to, from, begin, end); });
  }
}

}  // namespace ext::cpu
