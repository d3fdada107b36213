// The key by which shard_route sorts an id. The high bits hold the id's owner, which is the shard
// that contains it, and the low `local_bits` bits hold its offset in that shard. An id with no
// owner gets the shard number `nshards`, and so sorts last.
//
// For example, shards of 3 ids need 2 local bits, which leaves a gap of one unused key per shard.
// Id 7 is at offset 1 of shard 2, so its key is 2 << 2 | 1 = 9, which is also id + owner * gap.
//
// The sort reads only keys, never the ids again. So it stays in bounds even if another thread
// changes the ids meanwhile.
#pragma once

#include <bit>
#include <cstdint>

#include "common/divisor.h"
#include "plans/route.h"

namespace ext {

// Turns ids into keys. Every key fits 64 bits, because 2^local_bits is either 1 or at most 2 *
// index_num / nshards. For long and short shards, see ShardSizes.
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

  // Accepts any id, even one out of range. If kMayBeUneven is false, `long_shards` must be 0.
  template <bool kMayBeUneven = true>
  EXT_PORTABLE uint64_t key(uint64_t id) const {
    uint64_t key = id + by_long_size.quotient(id) * gap;
    if constexpr (kMayBeUneven) {
      // A long shard's gap is smaller by one. For an id after the long shards, subtracting their
      // extra ids gives the id that it would have if all shards were short.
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
