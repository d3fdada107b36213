// stack_padded: copies each input (part) into a corner of its slice of the output, and writes the
// fill value to the rest of that slice.
//
//     parts   a b c     output   a b c
//             d                  d . .
//
// Short parts of one dim that need no cast are a segment copy (see plans/segments.h). For others,
// the threads divide the steps along the first dim of all slices. Each fills the padding in its
// steps, and copies the part's elements with a BoxCopy or BoxCast.
#include "plans/stack_padded.h"

#include <algorithm>

#include "cpu/copy/box_cast.h"
#include "cpu/copy/segments.h"

namespace ext::cpu {
namespace {

// If rows are shorter than this, filling each row's padding with a call of its own is too slow.
// Instead whole rows are filled, and the data then overwrites them. Both passes work on a block of
// kBlockBytes at a time, which stays in L2 between them.
constexpr int64_t kLeastRowToFillAround = 512, kBlockBytes = 64 << 10;

// From this size of a slice, setting up a BoxCopy costs little, and its loop can prefetch.
constexpr int64_t kLeastSliceBytesForBoxes = 16 << 10;

// The map of the segment copy, for parts of one dim.
struct PartsMap {
  const int64_t* words;
  Padding padding;

  explicit PartsMap(const StackPaddedPlan& plan)
      : words(plan.part_words), padding{plan.shape.sizes[0], plan.pads_left} {}

  Segment segment_at(int64_t row, int64_t place, int64_t&) const {
    const PaddedPart part{words + row * PaddedPart::count_words(1), 1};
    const int64_t length = part.data() ? part.sizes()[0] : 0;
    return padding.segment_at(place, part.data(), length, part.strides()[0]);
  }
};

class BoxPadder {
 public:
  explicit BoxPadder(const StackPaddedPlan& plan) : plan_(plan), fill_(plan.fill, plan.width) {
    fill_contiguous_strides(sizes_of(plan.shape), plan.width, strides_);
  }

  int64_t step_bytes() const { return strides_[0]; }

  // Writes steps [begin, end) along the first dim of one slice.
  void pad(int64_t index, int64_t begin, int64_t end) const {
    const PaddedPart part = plan_.part(index);
    char* const slice = plan_.whole + index * plan_.shape.sizes[0] * step_bytes();
    const auto fill_steps = [&](int64_t from, int64_t to) {
      fill_(slice + from * step_bytes(), (to - from) * step_bytes());
    };
    if (!part.data()) return fill_steps(begin, end);
    const int64_t first = std::clamp(lead(part, 0), begin, end);
    const int64_t last = std::clamp(lead(part, 0) + part.sizes()[0], begin, end);
    int last_padded = part.rank - 1;
    while (last_padded > 0 && part.sizes()[last_padded] == plan_.shape.sizes[last_padded]) {
      --last_padded;
    }
    const bool fills_all = last_padded > 0 && strides_[last_padded - 1] < kLeastRowToFillAround;
    const int64_t block =
        fills_all && step_bytes() < kBlockBytes ? kBlockBytes / step_bytes() : last - first;

    fill_steps(begin, first);
    for (int64_t step = first; step < last; step += block) {
      const int64_t steps = lesser(block, last - step);
      char* const dst = slice + step * step_bytes();
      fills_all ? fill_steps(step, step + steps) : fill_around(part, dst, steps, 1, last_padded);
      copy(index, dst, part.data() + (step - lead(part, 0)) * part.strides()[0], steps);
    }
    fill_steps(last, end);
  }

 private:
  int64_t lead(PaddedPart part, int dim) const {
    return Padding{plan_.shape.sizes[dim], plan_.pads_left}.lead(part.sizes()[dim]);
  }

  // Fills the padding of `steps` neighbouring boxes, which span the dims from `dim` on.
  void fill_around(PaddedPart part, char* dst, int64_t steps, int dim, int last_padded) const {
    if (dim > last_padded) return;
    const int64_t box_bytes = strides_[dim - 1], data_bytes = part.sizes()[dim] * strides_[dim];
    const int64_t data_at = lead(part, dim) * strides_[dim];
    for (; steps > 0; --steps, dst += box_bytes) {
      fill_(plan_.pads_left ? dst : dst + data_bytes, box_bytes - data_bytes);
      fill_around(part, dst + data_at, part.sizes()[dim], dim + 1, last_padded);
    }
  }

  void copy(int64_t index, char* dst, const char* src, int64_t steps) const {
    const PaddedPart part = plan_.part(index);
    Strides sizes;
    sizes[0] = steps;
    for (int d = 1; d < part.rank; ++d) {
      sizes[d] = part.sizes()[d];
      dst += lead(part, d) * strides_[d];
    }
    const CopyLayout layout{{sizes, sizes + part.rank},
                            plan_.width,
                            strides_,
                            part.strides(),
                            plan_.count * plan_.shape.sizes[0] * step_bytes()};
    if (plan_.part_types && plan_.part_types[index] != plan_.type) {
      return BoxCast(layout, plan_.part_types[index], plan_.type)(dst, src);
    }
    const BoxCopy copy_box(layout);
    copy_box(dst, src);
  }

  const StackPaddedPlan& plan_;
  Filler fill_;
  Strides strides_;  // of a slice
};

void pad_boxes(const StackPaddedPlan& plan) {
  const BoxPadder padder(plan);
  const int64_t steps = plan.shape.sizes[0];
  parallel_ranges(plan.count * steps, padder.step_bytes(), [&](int64_t begin, int64_t end) {
    for_each_line(steps, begin, end, [&](int64_t part, int64_t first, int64_t last) {
      padder.pad(part, first, last);
    });
  });
}

}  // namespace

void stack_padded(const StackPaddedPlan& plan) {
  const bool is_long = plan.shape.sizes[0] * plan.width >= kLeastSliceBytesForBoxes;
  if (plan.shape.rank > 1 || plan.part_types || is_long) return pad_boxes(plan);
  SegmentPlan copy;
  copy.item.shape.rank = 0;
  copy.item.width = plan.width;
  copy.item.dst = plan.whole;
  copy.places = {plan.shape.sizes[0], plan.width};
  copy.rows = {plan.count, copy.places.size * plan.width};
  copy.to_grid = true;
  copy.fill = plan.fill;
  copy_segments(copy, PartsMap(plan));
}

void mark_parts(const StackPaddedPlan& plan) {
  if (plan.shape.rank > 1) return pad_boxes(plan);
  mark_segments(reinterpret_cast<bool*>(plan.whole), plan.count, plan.shape.sizes[0],
                PartsMap(plan));
}

}  // namespace ext::cpu
