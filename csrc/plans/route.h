// The plan and the kernels of shard_route.
#pragma once

#include <bit>
#include <cstdint>

#include "common/shard_math.h"
#include "plans/copy.h"
#include "plans/queue.h"

namespace ext {

// Sorts strided ids by owner. The outputs are contiguous.
struct RoutePlan {
  CopyPlan ids;   // `src` is the input and `dst` is `local`; not set if there are no ids
  int64_t count;  // of ids
  int64_t index_num, nshards;
  ShardSizes sizes;
  bool drop;  // an id outside [0, index_num) is no error, and has no owner
  int64_t *counts, *order, *inverse;
};

namespace cpu {
// False if an id is out of range and may not be dropped; the outputs are then of no use.
bool route(const RoutePlan& plan);
}  // namespace cpu

namespace cuda {
// A block sorts a tile of 2^kTileBits ids by a digit of at most as many bits. So the table of each
// tile's count of each digit has no more words than the tiles have ids.
inline constexpr int kTileBits = 10;

// How a radix sort cuts the owners, 0 to `nshards`, into digits.
struct RoutePasses {
  int64_t count, tiles;
  int passes, digit_bits;
  int buckets;  // the values that a digit takes

  RoutePasses(int64_t count, int64_t nshards)
      : count(count), tiles(divide_up(count, 1 << kTileBits)) {
    const int owner_bits = std::bit_width(static_cast<uint64_t>(nshards));
    passes = static_cast<int>(divide_up(owner_bits, kTileBits));
    digit_bits = static_cast<int>(divide_up(owner_bits, passes));
    buckets = passes == 1 ? static_cast<int>(nshards) + 1 : 1 << digit_bits;
  }

  // The buckets' totals, the table, and half a word for each id. Several passes also need two
  // arrays of keys and one of positions.
  int64_t scratch_words() const {
    return buckets + buckets * tiles + divide_up(count, 2) + (passes > 1 ? 3 * count : 0);
  }
};

void route(const RoutePlan& plan, uint64_t* scratch, Queue queue);
}  // namespace cuda

}  // namespace ext
