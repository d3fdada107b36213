#include "cpu/copy/box_copy.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace ext::cpu {
namespace {

// Runs of a cache line or more are read whole in any order, so transposing them gains nothing.
constexpr int64_t kLongestTransposedRun = 32;

// A smaller transposition does not repay its start.
constexpr int64_t kLeastTransposedRuns = 128;

// A shorter row is filled as quickly from a list.
constexpr int64_t kLeastFilledBytes = 8;

// Pointers made at a time for a transposition: enough to hide the call, few enough for the stack.
constexpr int64_t kPointerBatch = 256;

// An innermost loop with fewer turns and bytes than these costs more to start than to run.
constexpr int64_t kShortLoopRuns = 32;
constexpr int64_t kShortLoopBytes = 128;

// memcpy wins while the data is in cache.
constexpr int64_t kStreamedJobBytes = 4 << 20;

// On AMD's processors it wins out of cache too, on runs this long.
constexpr int64_t kLongRunOnAmd = 16 << 10;

bool is_worth_streaming(int64_t job_bytes, int64_t run) {
  if (job_bytes < kStreamedJobBytes || run < kCacheLine) return false;
#ifdef __x86_64__
  if (__builtin_cpu_is("amd")) return run < kLongRunOnAmd;
#endif
  return true;
}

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

bool is_fill(Axis axis, int64_t run) {
  return axis.src_stride == 0 && axis.dst_stride == run && std::has_single_bit<uint64_t>(run) &&
         run <= kLeastVectorBytes && axis.size * run >= kLeastFilledBytes;
}

bool is_worth_transposing(Axis dst_axis, Axis src_axis, int64_t run) {
  const int64_t thin_bytes = std::min(dst_axis.size, src_axis.size) * run;
  const int64_t pitch = dst_axis.size <= src_axis.size ? src_axis.dst_stride : dst_axis.src_stride;
  return dst_axis.size * src_axis.size >= kLeastTransposedRuns &&
         (thin_bytes >= kLeastVectorBytes || pitch == thin_bytes);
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
  if (small_blocks_.try_take(box_)) {
    method_ = Method::kSmallBlocks;
    return;
  }
  const int64_t run = box_.run;
  inner_ = box_.take_innermost();
  if (is_worth_streaming(layout.job_bytes, run)) {
    method_ = Method::kStreamed;
    outer_ = box_.take_innermost();
  } else if (inner_.size == 1) {
    method_ = Method::kOneRun;
  } else if (is_fill(inner_, run)) {
    method_ = Method::kRepeated;
    outer_ = box_.take_innermost();
  } else if (choose_transposition()) {
    method_ = Method::kTransposed;
  } else if (box_.rank > 0 && inner_.size < kShortLoopRuns && inner_.size * run < kShortLoopBytes) {
    method_ = Method::kListed;
    list_runs();
  } else {
    method_ = Method::kRuns;
    outer_ = box_.take_innermost();
  }
}

bool BoxCopy::choose_transposition() {
  const int64_t run = box_.run;
  if (inner_.dst_stride != run || run > kLongestTransposedRun) return false;
  for (int d = box_.rank - 1; d >= 0; --d) {
    if (box_.axes[d].src_stride == run && is_worth_transposing(inner_, box_.axes[d], run)) {
      outer_ = box_.take(d);
      return true;
    }
  }
  return false;
}

// Unrolls the innermost loops into offsets. The loop that does not fit repeats the list.
void BoxCopy::list_runs() {
  offsets_[0] = {0, 0};
  listed_ = 1;
  for (Axis axis = inner_;; axis = box_.take_innermost()) {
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
  switch (method_) {
    case Method::kOneRun:
      std::memcpy(dst, src, box_.run);
      return;
    case Method::kRuns:
      return loops().copy_runs(dst, src, outer_, inner_, box_.run);
    case Method::kStreamed:
      return loops().stream_runs(dst, src, outer_, inner_, box_.run);
    case Method::kRepeated:
      return loops().repeat_runs(dst, src, outer_, inner_.size * box_.run, box_.run);
    case Method::kTransposed:
      return transpose(dst, src, inner_, outer_, box_.run);
    case Method::kSmallBlocks:
      return small_blocks_.copy(dst, src);
    case Method::kListed:
      return loops().copy_listed(dst, src, outer_, offsets_, listed_, box_.run);
  }
}

void BoxCopy::operator()(char* dst, const char* src) const {
  if (box_.rank == 0) return copy_innermost(dst, src);
  box_.for_each(dst, src, [this](char* to, const char* from) { copy_innermost(to, from); });
}

}  // namespace ext::cpu
