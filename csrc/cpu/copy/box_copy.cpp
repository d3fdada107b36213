// A serial copy between two strided layouts. The constructor sorts the dims by destination stride
// and merges those that are adjacent on both sides, which gives a box: nested loops around a run of
// bytes. choose_box_loop then picks a specialised loop for the innermost axes, and the remaining
// axes are plain loops around that one.
//
// For example, copying `x[:, :, :3]` of a contiguous float32 `x` of shape (4, 5, 6) to a contiguous
// tensor becomes one loop of 20 steps around a run of 12 bytes.
#include "cpu/copy/box_copy.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "cpu/copy/non_temporal.h"

namespace ext::cpu {
namespace {

// How many part pointers a transposition computes at a time: enough to amortize the call of the
// weave, and few enough for the stack.
constexpr int64_t kPointerBatch = 256;

// The shorter axis supplies a weave's parts, as a weave is fast for few parts too. But a weave
// takes long pieces from each part and short ones from each row of the whole. So lines that are a
// multiple of a page apart, and compete for the same cache sets, are better as the parts.
bool takes_parts_from_source(Axis dst_axis, Axis src_axis, int64_t run) {
  const bool source_competes = dst_axis.src_stride % kCacheWayBytes == 0;
  const bool destination_competes = src_axis.dst_stride % kCacheWayBytes == 0;
  const bool are_long = std::min(dst_axis.size, src_axis.size) * run >= 2 * kCacheLine;
  if (are_long && source_competes != destination_competes) return source_competes;
  return dst_axis.size <= src_axis.size;
}

// Transposes by a weave. The destination is contiguous along `dst_axis`, and the source along
// `src_axis`.
void transpose(char* dst, const char* src, Axis dst_axis, Axis src_axis, int64_t run) {
  const bool from_parts = takes_parts_from_source(dst_axis, src_axis, run);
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
      copy_weave({parts, 0, count, dst + first * run, src_axis.dst_stride, src_axis.size, run},
                 /*to_whole=*/true);
    } else {
      copy_weave({parts, 0, count, source + first * run, dst_axis.src_stride, dst_axis.size, run},
                 /*to_whole=*/false);
    }
  }
}

}  // namespace

void fold_into(Box& box, const CopyLayout& layout) {
  box.rank = 0;
  box.run = layout.width;
  for (size_t d = 0; d < layout.sizes.size(); ++d) {
    box.add({layout.sizes[d], layout.dst_strides[d], layout.src_strides[d]});
  }
  box.merge();
}

BoxCopy::BoxCopy(const CopyLayout& layout) {
  fold_into(box_, layout);
  const BoxChoice choice = choose_box_loop(box_, layout.job_bytes, this_processor());
  loop_ = choice.loop;
  prefetches_ = choice.prefetches;
  switch (loop_) {
    case BoxLoop::kOneRun:
    case BoxLoop::kNonTemporal:
      break;
    case BoxLoop::kRuns:
    case BoxLoop::kPacked:
    case BoxLoop::kStreamed:
    case BoxLoop::kRepeated:
      inner_ = box_.take_innermost();
      outer_ = box_.take_innermost();
      break;
    case BoxLoop::kTransposed:
    case BoxLoop::kBands:
      inner_ = box_.take_innermost();
      outer_ = box_.take(choice.axis);
      break;
    case BoxLoop::kSmallBlocks:
      small_blocks_.take_axes(box_, choice.axis);
      break;
    case BoxLoop::kListed:
      list_runs();
      break;
  }
}

// Unrolls the innermost loops into a list of offsets. The first loop that does not fit in the list
// completely becomes `outer_`, which repeats the list.
void BoxCopy::list_runs() {
  offsets_[0] = {0, 0};
  listed_ = 1;
  for (;;) {
    const Axis axis = box_.take_innermost();
    const int64_t runs = listed_ * axis.size;
    const int64_t turns = std::min(axis.size, kMostListedRuns / listed_);
    for (int64_t i = listed_; i < listed_ * turns; ++i) {
      const RunOffsets before = offsets_[i - listed_];
      offsets_[i] = {before.dst + axis.dst_stride, before.src + axis.src_stride};
    }
    listed_ *= turns;
    if (turns < axis.size || box_.rank == 0) {
      outer_ = {runs, turns * axis.dst_stride, turns * axis.src_stride};
      return;
    }
  }
}

inline void BoxCopy::copy_innermost(char* dst, const char* src) const {
  switch (loop_) {
    case BoxLoop::kOneRun:
      std::memcpy(dst, src, box_.run);
      return;
    case BoxLoop::kRuns:
      return loops<CopyLoops>().copy_runs(dst, src, outer_, inner_, box_.run);
    case BoxLoop::kPacked:
      return loops<CopyLoops>().pack_runs(dst, src, outer_, inner_, box_.run);
    case BoxLoop::kStreamed:
      return loops<CopyLoops>().stream_runs(dst, src, outer_, inner_, box_.run);
    case BoxLoop::kNonTemporal:
      return loops<CopyLoops>().copy_non_temporal(dst, src, box_.run);
    case BoxLoop::kRepeated:
      return loops<CopyLoops>().repeat_runs(dst, src, outer_, inner_.size * box_.run, box_.run);
    case BoxLoop::kTransposed:
      return transpose(dst, src, inner_, outer_, box_.run);
    case BoxLoop::kBands:
      return loops<CopyLoops>().transpose_matrix(dst, src, outer_, inner_, prefetches_);
    case BoxLoop::kSmallBlocks:
      return small_blocks_.copy(dst, src);
    case BoxLoop::kListed:
      return loops<CopyLoops>().copy_listed(dst, src, outer_, offsets_, listed_, box_.run);
  }
}

void BoxCopy::operator()(char* dst, const char* src) const {
  std::optional<StoreFence> fence;
  if (loop_ == BoxLoop::kNonTemporal) fence.emplace();
  if (box_.rank == 0) return copy_innermost(dst, src);
  box_.for_each(dst, src, [this](char* to, const char* from) { copy_innermost(to, from); });
}

}  // namespace ext::cpu
