// The serial loop of the shard operators.
#pragma once

#include "plans/shard.h"

namespace ext::cpu {

struct ShardLoops {
  // Maps `count` contiguous ids to `out`, which may equal `ids`. If `foreign` is set, it receives a
  // mask of the ids outside the shard. If not, an id out of range makes the result false.
  bool (*shard_ids)(char* out, bool* foreign, const char* ids, int64_t count, int64_t width,
                    const ShardRule&);

  static const ShardLoops baseline, avx2, avx512;
};

}  // namespace ext::cpu
