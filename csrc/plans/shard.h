// The plan and the kernels of the shard operators.
#pragma once

#include <cstdint>

#include "plans/copy.h"
#include "plans/queue.h"

namespace ext {

// Valid ids are [0, id_count). The shard owns [start, start + size), and the others become `fill`.
struct ShardRule {
  uint64_t id_count;
  uint64_t start;
  uint64_t size;
  int64_t fill;
};

// Maps strided ids to a contiguous output. `rule` is clamped to what an id of `width` can hold.
struct ShardPlan {
  CopyPlan ids;  // `src` is the input and `dst` the output
  ShardRule rule;
  bool* foreign;  // if set, gets true for each id outside the shard, and ids are not validated
};

namespace cpu {
// False if an id is outside [0, id_count); the output is then of no use.
bool shard(const ShardPlan& plan);
}  // namespace cpu

namespace cuda {
void shard(const ShardPlan& plan, Queue queue);
}  // namespace cuda

}  // namespace ext
