// The key by which shard_route sorts an id: its owner in the high bits, and its offset in that
// shard in the low `local_bits`. An id with no owner belongs to a shard after the last.
//
// The sort reads only keys, so ids that another thread changes cannot send it out of bounds.
#pragma once

#include <bit>
#include <cstdint>

#include "common/divisor.h"
#include "plans/route.h"

namespace ext {

// 2^local_bits is 1, or at most twice index_num / nshards, so every key fits 64 bits.
struct KeyRule {
  Divisor<uint64_t> by_size, by_long_size;
  uint64_t long_shards, owned, nshards;
  int local_bits;
  uint64_t gap;  // the keys that a short shard leaves unused

  explicit KeyRule(const RoutePlan& plan)
      : by_size(plan.sizes.size),
        by_long_size(plan.sizes.size + (plan.sizes.long_shards > 0)),
        long_shards(plan.sizes.long_shards),
        owned(plan.sizes.owned),
        nshards(plan.nshards),
        local_bits(std::bit_width(by_long_size.value - 1)),
        gap((uint64_t{1} << local_bits) - by_size.value) {}

  // Takes any id. Without kMayBeUneven, `long_shards` must be 0.
  template <bool kMayBeUneven = true>
  EXT_PORTABLE uint64_t key(uint64_t id) const {
    uint64_t key = id + by_long_size.quotient(id) * gap;
    if constexpr (kMayBeUneven) {
      // A long shard leaves one key fewer unused. After them, their extra ids do not count.
      const uint64_t if_long = by_long_size.quotient(id), rest = id - long_shards;
      key = if_long < long_shards ? key - if_long : rest + by_size.quotient(rest) * gap;
    }
    return id < owned ? key : first_key(nshards);
  }

  EXT_PORTABLE uint64_t first_key(uint64_t shard) const { return shard << local_bits; }
  EXT_PORTABLE uint64_t owner_of(uint64_t key) const { return key >> local_bits; }
  EXT_PORTABLE uint64_t local_of(uint64_t key) const { return key & (first_key(1) - 1); }
};

}  // namespace ext
