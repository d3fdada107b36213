// The plan and the kernels of the shard operators.
#pragma once

#include <cstdint>

#include "plans/copy.h"
#include "plans/queue.h"

namespace ext {

// Valid ids are those in [0, id_count). An id in the shard [start, start + size) maps to its offset
// in the shard, and any other id maps to `fill`.
struct ShardRule {
  uint64_t id_count;
  uint64_t start;
  uint64_t size;
  int64_t fill;
};

// Maps strided ids to a contiguous output. The bounds in `rule` are already clamped to the range of
// the ids' dtype.
struct ShardPlan {
  CopyPlan ids;  // `src` is the input and `dst` the output
  ShardRule rule;
  bool* foreign;  // the mask of ids outside the shard, or null. With a mask, any id is valid
};

namespace cpu {
// Returns false if an id is outside [0, id_count). The output is then unspecified.
bool shard(const ShardPlan& plan);
}  // namespace cpu

namespace cuda {
void shard(const ShardPlan& plan, Queue queue);
}  // namespace cuda

}  // namespace ext
