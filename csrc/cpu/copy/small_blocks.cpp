#include "cpu/copy/small_blocks.h"

#include <bit>

#include "cpu/isa.h"

namespace ext::cpu {
namespace {

// Too few wider runs fit in a vector to repay moving each twice.
constexpr int64_t kLongestRun = 4;

// Shorter columns leave a transposition no whole vector.
constexpr int64_t kLeastColumnBytes = 32;

// The columns stay in L1.
constexpr int64_t kBufferBytes = 16 << 10;

// Whether a weave has vectors for rows of this many bytes.
bool suits_vectors(int64_t row_bytes, int64_t pitch) {
  return row_bytes >= kLeastVectorBytes || row_bytes == pitch;
}

}  // namespace

bool SmallBlocks::try_take(Box& box) {
  run_ = box.run;
  if (run_ > kLongestRun || !std::has_single_bit<uint64_t>(run_)) return false;
  // A block ends with the first loop that leaves its source no larger than it.
  int d = box.rank;
  dst_runs_ = src_runs_ = 1;
  do {
    if (--d < 1) return false;
    const Axis axis = box.axes[d];
    if (axis.dst_stride != dst_runs_ * run_ || axis.src_stride % run_ != 0) return false;
    dst_runs_ *= axis.size;
    src_runs_ += (axis.size - 1) * axis.src_stride / run_;
    if (dst_runs_ > kMostRuns) return false;
  } while (src_runs_ > dst_runs_ || src_runs_ == 1);

  blocks_ = box.axes[d - 1];
  if (blocks_.size * run_ < kLeastColumnBytes ||
      !suits_vectors(dst_runs_ * run_, blocks_.dst_stride) ||
      !suits_vectors(src_runs_ * run_, blocks_.src_stride)) {
    return false;
  }
  sources_[0] = 0;
  for (int64_t listed = 1; listed < dst_runs_;) {
    const Axis axis = box.take_innermost();
    const int64_t step = axis.src_stride / run_;
    for (int64_t i = listed; i < listed * axis.size; ++i) sources_[i] = sources_[i - listed] + step;
    listed *= axis.size;
  }
  box.take_innermost();
  return true;
}

void SmallBlocks::copy(char* dst, const char* src) const {
  alignas(kCacheLine) char buffer[kBufferBytes];
  const int64_t column_bytes = kBufferBytes / src_runs_ / kCacheLine * kCacheLine;
  char *columns[kMostRuns], *reordered[kMostRuns];
  for (int64_t i = 0; i < src_runs_; ++i) columns[i] = buffer + i * column_bytes;
  for (int64_t i = 0; i < dst_runs_; ++i) reordered[i] = columns[sources_[i]];

  const int64_t most = column_bytes / run_, least = kLeastColumnBytes / run_;
  for (int64_t next = 0; next < blocks_.size; next += most) {
    // A short last batch overlaps the one before it.
    const int64_t first = std::min(next, blocks_.size - least);
    const int64_t rows = std::min(most, blocks_.size - first);
    char* const from = const_cast<char*>(src) + first * blocks_.src_stride;
    char* const to = dst + first * blocks_.dst_stride;
    loops().deinterleave({columns, 0, src_runs_, from, blocks_.src_stride, rows, run_});
    loops().interleave({reordered, 0, dst_runs_, to, blocks_.dst_stride, rows, run_});
  }
}

}  // namespace ext::cpu
