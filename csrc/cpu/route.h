// The vector loop of shard_route.
#pragma once

#include "common/route_keys.h"

namespace ext::cpu {

// A KeyRule, and what else the loop needs to apply it.
struct KeyPlan {
  KeyRule rule;
  int64_t index_num, width;
  // Vector instructions multiply only 32 by 32 bits into 64. If all valid ids fit in that, the plan
  // is narrow and the two divisors are set.
  bool is_narrow;
  Divisor<uint32_t> by_size, by_long_size;
};

struct RouteLoops {
  // Writes the keys of `count` contiguous ids, and returns false if one is out of range.
  bool (*make_keys)(uint64_t* keys, const char* ids, int64_t count, const KeyPlan&);

  static const RouteLoops baseline, avx2, avx512;
};

}  // namespace ext::cpu
