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

// 2^local_bits is 1, or at most twice index_num / nshards. So a key is under twice the larger of
// index_num and nshards, and fits any Word of whose range both are under half.
template <class Word>
struct KeyRule {
  Divisor<Word> by_size, by_long_size;
  Word long_shards, owned, nshards;
  int local_bits;

  explicit KeyRule(const RoutePlan& plan)
      : by_size(plan.sizes.size),
        by_long_size(plan.sizes.size + (plan.sizes.long_shards > 0)),
        long_shards(static_cast<Word>(plan.sizes.long_shards)),
        owned(static_cast<Word>(plan.sizes.owned)),
        nshards(static_cast<Word>(plan.nshards)),
        local_bits(std::bit_width(by_long_size.value - 1)) {}

  // An id from `owned` on has no owner.
  EXT_PORTABLE Word key(Word id) const {
    // Were all shards long, the owner would be right among the long ones and too low after them.
    // Counting short shards from where the long ones' extra ids end does the opposite.
    const Word if_long = by_long_size.quotient(id);
    const Word if_short = by_size.quotient(id - lesser(id, long_shards));
    const Word owner = if_long > if_short ? if_long : if_short;
    const Word local = id - owner * by_size.value - lesser(owner, long_shards);
    return id < owned ? owner << local_bits | local : nshards << local_bits;
  }

  EXT_PORTABLE Word owner_of(Word key) const { return key >> local_bits; }
  EXT_PORTABLE Word local_of(Word key) const { return key & ((Word{1} << local_bits) - 1); }
};

}  // namespace ext
