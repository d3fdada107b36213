// The vector loop of shard_route.
#pragma once

#include "common/route_keys.h"

namespace ext::cpu {

struct RouteLoops {
  // Writes the keys of `count` contiguous ids, and returns false if one is not below `index_num`.
  template <class Word>
  using MakeKeys = bool (*)(uint64_t* keys, const char* ids, int64_t count, int64_t width,
                            int64_t index_num, const KeyRule<Word>&);

  MakeKeys<uint32_t> narrow_keys;
  MakeKeys<uint64_t> wide_keys;

  static const RouteLoops baseline, avx2, avx512;
};

}  // namespace ext::cpu
