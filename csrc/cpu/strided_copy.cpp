#include "cpu/strided_copy.h"

#include <algorithm>
#include <cstring>

#include "common/box.h"
#include "cpu/isa.h"

namespace ext::cpu {
namespace {

// Runs of a cache line or more are read whole in any order, so transposing them gains nothing.
constexpr int64_t kLongestTransposedRun = 32;

// Pointers made at a time for a transposition: enough to hide the call, few enough for the stack.
constexpr int64_t kPointerBatch = 256;

// memcpy wins while the data is in cache, and on runs too short for a prefetch to get ahead.
constexpr int64_t kStreamedJobBytes = 4 << 20;
constexpr int64_t kStreamedRun = 8 << 10;

// The destination is dense along `dst_axis` and the source along `src_axis`. The shorter of the
// two supplies the parts of a weave, whose loops are quick for few parts too.
void transpose(char* dst, const char* src, Axis dst_axis, Axis src_axis, int64_t run) {
  const bool from_parts = dst_axis.size <= src_axis.size;
  const Axis across = from_parts ? dst_axis : src_axis;
  char* const source = const_cast<char*>(src);
  char* parts[kPointerBatch];
  for (int64_t first = 0; first < across.size; first += kPointerBatch) {
    const int64_t count = std::min(kPointerBatch, across.size - first);
    for (int64_t i = 0; i < count; ++i) {
      parts[i] = from_parts ? source + (first + i) * across.src_stride
                            : dst + (first + i) * across.dst_stride;
    }
    if (from_parts) {
      loops().interleave(
          {parts, 0, count, dst + first * run, src_axis.dst_stride, src_axis.size, run});
    } else {
      loops().deinterleave(
          {parts, 0, count, source + first * run, dst_axis.src_stride, dst_axis.size, run});
    }
  }
}

void copy_box(Box& box, char* dst, const char* src, int64_t job_bytes) {
  box.merge();
  const int64_t run = box.run;
  if (job_bytes >= kStreamedJobBytes && run >= kStreamedRun) {
    return box.for_each(dst, src,
                        [&](char* to, const char* from) { loops().stream_bytes(to, from, run); });
  }
  if (box.rank == 0) {
    std::memcpy(dst, src, run);
    return;
  }
  const Axis inner = box.take_innermost();
  if (inner.dst_stride == run && run <= kLongestTransposedRun &&
      (inner.src_stride != 0 || inner.size * run <= kLongestTransposedRun)) {
    for (int d = box.rank - 1; d >= 0; --d) {
      if (box.axes[d].src_stride != run) continue;
      const Axis src_axis = box.take(d);
      return box.for_each(
          dst, src, [&](char* to, const char* from) { transpose(to, from, inner, src_axis, run); });
    }
  }
  const Axis outer = box.take_innermost();
  box.for_each(dst, src,
               [&](char* to, const char* from) { loops().copy_runs(to, from, outer, inner, run); });
}

// Cuts elements [begin, end) of dims `dim` and later into boxes. `step` elements lie under each
// index of `dim`, and `dst_offset` is kept apart so that no pointer leaves its buffer.
void copy_from_dim(const CopyLayout& layout, int dim, int64_t step, char* dst, int64_t dst_offset,
                   const char* src, int64_t begin, int64_t end) {
  const int64_t dst_stride = layout.dst_strides[dim];
  const int64_t src_stride = layout.src_strides[dim];
  const auto copy_partial = [&](int64_t index, int64_t from, int64_t to) {
    copy_from_dim(layout, dim + 1, step / layout.shape.sizes[dim + 1], dst,
                  dst_offset + index * dst_stride, src + index * src_stride, from, to);
  };

  int64_t first = begin / step;
  const int64_t last = end / step;
  const int64_t head = begin - first * step;
  const int64_t tail = end - last * step;
  if (first == last) return copy_partial(first, head, tail);
  if (head > 0) copy_partial(first++, head, step);
  if (first < last) {
    Box box;
    box.run = layout.width;
    box.add({last - first, dst_stride, src_stride});
    for (int d = dim + 1; d < layout.shape.rank; ++d) {
      box.add({layout.shape.sizes[d], layout.dst_strides[d], layout.src_strides[d]});
    }
    copy_box(box, dst + (dst_offset + first * dst_stride), src + first * src_stride,
             layout.job_bytes);
  }
  if (tail > 0) copy_partial(last, 0, tail);
}

void copy_shifted(const CopyLayout& layout, char* dst, int64_t dst_offset, const char* src,
                  int64_t begin, int64_t end) {
  const Shape& shape = layout.shape;
  if (shape.rank == 0) {
    std::memcpy(dst, src, layout.width);
    return;
  }
  int64_t step = 1;
  for (int d = 1; d < shape.rank; ++d) step *= shape.sizes[d];
  copy_from_dim(layout, 0, step, dst, dst_offset, src, begin, end);
}

}  // namespace

void copy_elements(const CopyLayout& layout, char* dst, const char* src, int64_t begin,
                   int64_t end) {
  copy_shifted(layout, dst, 0, src, begin, end);
}

void gather_elements(const Shape& shape, int64_t width, char* buffer, const char* src,
                     const int64_t* src_strides, int64_t begin, int64_t end) {
  Strides dense;
  fill_contiguous_strides(shape, width, dense);
  copy_shifted({shape, width, dense, src_strides, (end - begin) * width}, buffer, -begin * width,
               src, begin, end);
}

}  // namespace ext::cpu
