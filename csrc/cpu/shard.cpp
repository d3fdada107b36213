#include "cpu/shard.h"

#include <algorithm>
#include <atomic>

#include "cpu/copy/strided_copy.h"
#include "cpu/isa.h"
#include "cpu/parallel.h"

namespace ext::cpu {
namespace {

// Strided ids are gathered into the output and mapped there, this many at a time: enough to
// transpose well, few enough to be still in L2.
constexpr int64_t kGatheredIds = 32 << 10;

}  // namespace

bool shard(const ShardPlan& plan) {
  const CopyPlan& ids = plan.ids;
  const bool contiguous = is_contiguous(ids.shape, ids.width, ids.src_strides);
  std::atomic<bool> valid = true;
  parallel_ranges(ids.shape.numel(), ids.width, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t count = contiguous ? end - begin : std::min(kGatheredIds, end - begin);
      char* const out = ids.dst + begin * ids.width;
      if (!contiguous) copy_elements(layout_of(ids), ids.dst, ids.src, begin, begin + count);
      const char* const source = contiguous ? ids.src + begin * ids.width : out;
      bool* const foreign = plan.foreign ? plan.foreign + begin : nullptr;
      if (!loops<ShardLoops>().shard_ids(out, foreign, source, count, ids.width, plan.rule)) {
        valid = false;
      }
      begin += count;
    }
  });
  return valid;
}

}  // namespace ext::cpu
