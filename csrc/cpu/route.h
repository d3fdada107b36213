// The vector loop of shard_route.
#pragma once

#include "common/route_keys.h"

namespace ext::cpu {

// A KeyRule, and what else the loop needs to apply it.
struct KeyPlan {
  KeyRule rule;
  int64_t index_num, width;
  // Vectors multiply only 32 bits by 32 into 64. These divisors are set if that is enough.
  bool is_narrow;
  Divisor<uint32_t> by_size, by_long_size;
};

struct RouteLoops {
  // Writes the keys of `count` contiguous ids, and returns false if one is out of range.
  bool (*make_keys)(uint64_t* keys, const char* ids, int64_t count, const KeyPlan&);

  static const RouteLoops baseline, avx2, avx512;
};

}  // namespace ext::cpu
