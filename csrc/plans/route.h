// The plan and the kernels of shard_route.
#pragma once

#include <bit>
#include <cstdint>

#include "common/shard_math.h"
#include "plans/copy.h"
#include "plans/queue.h"

namespace ext {

// A stable sort of strided ids by their owner, the shard that contains them. The outputs are
// contiguous.
struct RoutePlan {
  CopyPlan ids;   // `src` is the input and `dst` is `local`; not set if there are no ids
  int64_t count;  // of ids
  int64_t index_num, nshards;
  ShardSizes sizes;
  bool drop;  // whether an id outside [0, index_num) gets no owner instead of raising
  int64_t *counts, *order, *inverse;
};

namespace cpu {
// Returns false if an id is out of range and `drop` is not set. The outputs are then unspecified.
bool route(const RoutePlan& plan);
}  // namespace cpu

namespace cuda {
// Each block sorts a tile of 2^kTileBits ids by one digit of the owner. A digit has at most
// kTileBits bits too, so that a tile's histogram is no larger than the tile.
inline constexpr int kTileBits = 10;

// How the radix sort splits an owner into digits, one per pass. Owners run from 0 to `nshards`
// inclusive, where `nshards` stands for no owner.
struct RoutePasses {
  int64_t count, tiles;
  int passes, digit_bits;
  int buckets;  // how many values a digit can take

  RoutePasses(int64_t count, int64_t nshards)
      : count(count), tiles(divide_up(count, 1 << kTileBits)) {
    const int owner_bits = std::bit_width(static_cast<uint64_t>(nshards));
    passes = static_cast<int>(divide_up(owner_bits, kTileBits));
    digit_bits = static_cast<int>(divide_up(owner_bits, passes));
    buckets = passes == 1 ? static_cast<int>(nshards) + 1 : 1 << digit_bits;
  }

  // The scratch holds each bucket's total, each tile's histogram, and a 32-bit rank for each id. A
  // sort of several passes also needs two arrays of keys and one of positions.
  int64_t scratch_words() const {
    return buckets + buckets * tiles + divide_up(count, 2) + (passes > 1 ? 3 * count : 0);
  }
};

void route(const RoutePlan& plan, uint64_t* scratch, Queue queue);
}  // namespace cuda

}  // namespace ext
