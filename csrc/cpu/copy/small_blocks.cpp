// Transposes many small blocks at once, with two weaves through a buffer. The first collects run i
// of every source block in column i. The second interleaves the columns in the destination's order:
//
//     source        a0 a1 a2 a3 | b0 b1 b2 b3          2 x 2 blocks
//     columns       a0 b0 | a1 b1 | a2 b2 | a3 b3
//     destination   a0 a2 a1 a3 | b0 b2 b1 b3          from columns 0, 2, 1, 3
//
// A column has a run from each of many blocks, so both weaves fill their vectors.
#include "cpu/copy/small_blocks.h"

#include "cpu/copy/loops.h"

namespace ext::cpu {
namespace {

// Small enough that the columns stay in L1.
constexpr int64_t kBufferBytes = 16 << 10;

}  // namespace

void SmallBlocks::take_axes(Box& box, int blocks_axis) {
  run_ = box.run;
  dst_runs_ = src_runs_ = 1;
  sources_[0] = 0;
  while (box.rank > blocks_axis + 1) {
    const Axis axis = box.take_innermost();
    const int64_t step = axis.src_stride / run_, listed = dst_runs_;
    for (int64_t i = listed; i < listed * axis.size; ++i) sources_[i] = sources_[i - listed] + step;
    dst_runs_ *= axis.size;
    src_runs_ += (axis.size - 1) * step;
  }
  blocks_ = box.take_innermost();
}

void SmallBlocks::copy(char* dst, const char* src) const {
  alignas(kCacheLine) char buffer[kBufferBytes];
  const int64_t column_bytes = kBufferBytes / src_runs_ / kCacheLine * kCacheLine;
  char *columns[kMostBlockRuns], *reordered[kMostBlockRuns];
  for (int64_t i = 0; i < src_runs_; ++i) columns[i] = buffer + i * column_bytes;
  for (int64_t i = 0; i < dst_runs_; ++i) reordered[i] = columns[sources_[i]];

  const int64_t most = column_bytes / run_, least = kLeastColumnBytes / run_;
  for (int64_t next = 0; next < blocks_.size; next += most) {
    // A short last batch overlaps the one before it.
    const int64_t first = std::min(next, blocks_.size - least);
    const int64_t rows = std::min(most, blocks_.size - first);
    char* const from = const_cast<char*>(src) + first * blocks_.src_stride;
    char* const to = dst + first * blocks_.dst_stride;
    copy_weave({columns, 0, src_runs_, from, blocks_.src_stride, rows, run_}, /*to_whole=*/false);
    copy_weave({reordered, 0, dst_runs_, to, blocks_.dst_stride, rows, run_}, /*to_whole=*/true);
  }
}

}  // namespace ext::cpu
