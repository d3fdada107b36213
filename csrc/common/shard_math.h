// Which ids a shard owns, and the mapping of one id.
#pragma once

#include <cstdint>

#include "common/portable.h"

namespace ext {

enum class Split { kCeil, kFloor, kBalanced };

// Every split in one form: the first `long_shards` shards have `size + 1` ids and the others
// `size`, until the `owned` ids run out.
struct ShardSizes {
  int64_t size, long_shards, owned;
};

// Needs both counts positive, and for kFloor no more shards than ids. `size` is then positive.
inline ShardSizes shard_sizes(int64_t index_num, int64_t nshards, Split split) {
  const int64_t size = index_num / nshards, left_over = index_num % nshards;
  if (split == Split::kFloor) return {size, 0, index_num - left_over};
  if (split == Split::kBalanced && size > 0) return {size, left_over, index_num};
  return {size + (left_over > 0), 0, index_num};
}

// Needs shard <= nshards. Shard s ends where shard s + 1 starts.
inline uint64_t shard_start(const ShardSizes& sizes, uint64_t shard) {
  // Less than index_num + nshards, which fits 64 bits only unsigned.
  const uint64_t start = shard * sizes.size + lesser<uint64_t, uint64_t>(shard, sizes.long_shards);
  return lesser<uint64_t, uint64_t>(start, sizes.owned);
}

// Unsigned, so that one comparison tests both ends of the shard.
template <class Unsigned>
EXT_PORTABLE Unsigned local_id(Unsigned id, Unsigned start, Unsigned size, Unsigned fill) {
  const Unsigned local = id - start;
  return local < size ? local : fill;
}

}  // namespace ext
