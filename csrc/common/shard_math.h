// How the ids [0, index_num) are split among shards, and how an id maps to its offset in a shard.
#pragma once

#include <cstdint>

#include "common/portable.h"

namespace ext {

enum class Split { kCeil, kFloor, kBalanced };

// Describes any Split. The first `long_shards` shards have `size + 1` ids each and the others have
// `size`, except that ids from `owned` on belong to no shard. For 10 ids and 4 shards:
//
//     kCeil      {3, 0, 10}   shards of 3, 3, 3, 1
//     kFloor     {2, 0, 8}    shards of 2, 2, 2, 2
//     kBalanced  {2, 2, 10}   shards of 3, 3, 2, 2
struct ShardSizes {
  int64_t size, long_shards, owned;
};

// Both counts must be positive, and kFloor needs nshards <= index_num. The resulting `size` is then
// positive.
inline ShardSizes shard_sizes(int64_t index_num, int64_t nshards, Split split) {
  const int64_t size = index_num / nshards, left_over = index_num % nshards;
  if (split == Split::kFloor) return {size, 0, index_num - left_over};
  if (split == Split::kBalanced && size > 0) return {size, left_over, index_num};
  return {size + (left_over > 0), 0, index_num};
}

// The first id of `shard`, which may be as large as nshards: shard s ends where shard s + 1 starts.
inline uint64_t shard_start(const ShardSizes& sizes, uint64_t shard) {
  // This is less than index_num + nshards, which may overflow int64 but fits uint64.
  const uint64_t start = shard * sizes.size + lesser<uint64_t, uint64_t>(shard, sizes.long_shards);
  return lesser<uint64_t, uint64_t>(start, sizes.owned);
}

// The offset of `id` in the shard [start, start + size), or `fill` if it is outside. Unsigned
// arithmetic lets one comparison test both ends.
template <class Unsigned>
EXT_PORTABLE Unsigned local_id(Unsigned id, Unsigned start, Unsigned size, Unsigned fill) {
  const Unsigned local = id - start;
  return local < size ? local : fill;
}

}  // namespace ext
