// Which ids a shard owns, and the mapping of one id.
#pragma once

#include <cstdint>

#include "common/portable.h"

namespace ext {

enum class Split { kCeil, kFloor, kBalanced };

// Needs index_num > 0 and 0 <= shard <= nshards. Shard s ends where shard s + 1 starts.
EXT_PORTABLE int64_t shard_start(int64_t index_num, int64_t nshards, int64_t shard, Split split) {
  const int64_t size = index_num / nshards;
  const int64_t left_over = index_num % nshards;
  if (split == Split::kFloor) return shard * size;
  if (split == Split::kBalanced) return shard * size + (shard < left_over ? shard : left_over);
  // Less than index_num + nshards, which fits 64 bits only unsigned.
  const uint64_t start = static_cast<uint64_t>(shard) * (size + (left_over > 0));
  return start < static_cast<uint64_t>(index_num) ? start : index_num;
}

// Unsigned, so that one comparison tests both ends of the shard.
template <class Unsigned>
EXT_PORTABLE Unsigned local_id(Unsigned id, Unsigned start, Unsigned size, Unsigned fill) {
  const Unsigned local = id - start;
  return local < size ? local : fill;
}

}  // namespace ext
