// The shard operators: an id in the shard's range [start, start + size) becomes `id - start`, and
// any other id becomes the fill. For the range [4, 8) and a fill of -1, ids 1 6 9 become -1 2 -1.
//
// One vector loop maps contiguous ids, and in the same pass validates them or writes the mask of
// foreign ids. Strided ids are first copied to the output, and then mapped in place. For contiguous
// ids, an output that is too large for the cache is written with non-temporal stores.
#include "cpu/shard.h"

#include <algorithm>
#include <atomic>

#include "cpu/copy/non_temporal.h"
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
  const auto map = [&](char* out, const char* source, int64_t first, int64_t count) {
    bool* const foreign = plan.foreign ? plan.foreign + first : nullptr;
    if (!loops<ShardLoops>().shard_ids(out, foreign, source, count, ids.width, plan.rule)) {
      valid = false;
    }
  };
  const auto map_contiguous = [&](char* out, int64_t first, int64_t count) {
    map(out, ids.src + first * ids.width, first, count);
  };
  // The hardware prefetcher pauses while a chunk is stored, so later ids are prefetched first.
  const auto map_chunk = [&](char* out, int64_t first, int64_t count) {
    map_contiguous(out, first, count);
    const uintptr_t next = reinterpret_cast<uintptr_t>(ids.src) + (first + count) * ids.width;
    for (int64_t at = 0; at < kNonTemporalChunkBytes; at += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<void*>(next + kNonTemporalChunkBytes + at), 0, 2);
    }
  };
  CopyLayout layout = layout_of(ids);
  const bool bypasses_cache = copy_outgrows_cache(layout.job_bytes);
  layout.job_bytes = kept_in_cache(layout.job_bytes);
  parallel_ranges(ids.shape.numel(), ids.width, [&](int64_t begin, int64_t end) {
    if (contiguous) {
      if (bypasses_cache) return write_non_temporal(ids.dst, ids.width, begin, end, map_chunk);
      return map_contiguous(ids.dst + begin * ids.width, begin, end - begin);
    }
    for (; begin < end; begin += kGatheredIds) {
      const int64_t count = std::min(kGatheredIds, end - begin);
      char* const out = ids.dst + begin * ids.width;
      copy_elements(layout, ids.dst, ids.src, begin, begin + count);
      map(out, out, begin, count);
    }
  });
  return valid;
}

}  // namespace ext::cpu
