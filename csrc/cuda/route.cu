// shard_route, as a stable radix sort of the ids by their owner, with no atomics.
// common/route_keys.h describes the keys.
//
// Each pass sorts by one digit of the owner, of up to 10 bits, starting with the least significant.
// So up to 1,023 shards take a single pass, which is a counting sort. A bucket is the ids that have
// the same digit, and a tile is the 1,024 consecutive ids that one block handles. A pass is three
// launches:
//
//   rank_tiles     ranks each id among those of its bucket in its tile, and counts each bucket's
//                  ids in the tile
//   scan_buckets   computes, for each bucket, the prefix sums of those counts over the tiles
//   move_tiles     moves each id to: the number of ids in lower buckets + the number in its own
//                  bucket in earlier tiles + its rank
//
// With tiles of three ids and the digits 1 0 1 | 0 1 0, the fifth id goes to index 3 + 2 + 0 = 5.
#include "common/route_keys.h"
#include "cuda/copy/vector.cuh"
#include "cuda/copy/walk.cuh"
#include "cuda/fail.cuh"
#include "cuda/scan.cuh"

namespace ext::cuda {
namespace {

static_assert(1 << kTileBits == kBlockItems);

// The low bits of a word in `Pass::ranked` or in sort_tile hold the id's index within its tile.
constexpr uint32_t kIndexMask = kBlockItems - 1;

// The ids, as the passes so far have ordered them.
struct Sequence {
  uint64_t* keys;
  int64_t* positions;  // each id's position in the input; null before the first pass
};

struct Pass {
  int64_t count, tiles;
  int shift, digit_bits, buckets;
  uint64_t* totals;  // of each bucket
  uint64_t* table;   // [bucket][tile]: a count of ids; after scan_buckets, its prefix sum
  uint32_t* ranked;  // each tile's ids in sorted order, as rank << kTileBits | index in tile

  __device__ __forceinline__ uint32_t digit(uint64_t key) const {
    return static_cast<uint32_t>(key >> shift) & ((1u << digit_bits) - 1);
  }
};

// The source of keys for the first pass: it validates the ids, computes their keys and stores them.
// Later passes use StoredKeys. In both, read() sets `result[k]` to the key at
// `first + k * kThreads`.
template <class Index, int kRank>
struct NewKeys {
  Walk<Index, kRank> walk;
  const char* ids;
  int64_t width, index_num;
  bool drop;
  KeyRule rule;
  uint64_t* keys;

  __device__ __forceinline__ void read(int64_t first, int64_t count,
                                       uint64_t (&result)[kItems]) const {
    Place<Index> places[kItems];
    walk.locate(static_cast<Index>(first), places);
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      if (first + k * kThreads >= count) continue;
      const char* const source = ids + places[k].src;
      result[k] = width == 4 ? load<int32_t>(source) : load<int64_t>(source);
    }
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      const int64_t position = first + k * kThreads;
      if (position >= count) continue;
      if (!drop && result[k] >= static_cast<uint64_t>(index_num)) {
        fail("ext::shard_route: input.flatten()[$0] is $1, outside [0, $2]", position,
             static_cast<int64_t>(result[k]), index_num - 1);
      }
      keys[position] = result[k] = rule.key(result[k]);
    }
  }
};

struct StoredKeys {
  const uint64_t* keys;

  __device__ __forceinline__ void read(int64_t first, int64_t count,
                                       uint64_t (&result)[kItems]) const {
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      if (first + k * kThreads < count) result[k] = keys[first + k * kThreads];
    }
  }
};

// How many of `values` are less than `bound`, by binary search. All such values must come first.
template <class Value, class Index>
__device__ __forceinline__ Index count_below(const Value* values, Index count, Value bound) {
  Index low = 0;
  while (low < count) {
    const Index middle = low + (count - low) / 2;
    values[middle] < bound ? low = middle + 1 : count = middle;
  }
  return low;
}

// Stably sorts a tile's words by the `bits` bits above the index. This is itself a radix sort, of
// two bits per step. A uint64 packs a 16-bit counter for each of the four values of those bits, so
// one scan updates all four. Every thread of the block must call this function.
__device__ __forceinline__ void sort_tile(uint32_t* words, int bits) {
  for (int shift = kTileBits; shift < kTileBits + bits; shift += 2) {
    uint32_t own[kItems];
    uint64_t before[kItems];
    const auto field = [shift](uint32_t word) { return 16 * (word >> shift & 3); };
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      own[k] = words[threadIdx.x * kItems + k];
      before[k] = uint64_t{1} << field(own[k]);
    }
    // The multiplication adds each counter to all higher ones, which gives where each value starts.
    const uint64_t starts = scan_block(before) * 0x0001'0001'0001'0000;
#pragma unroll
    for (int k = 0; k < kItems; ++k) words[(starts + before[k]) >> field(own[k]) & 0xFFFF] = own[k];
    __syncthreads();
  }
}

template <class Keys>
__global__ void __launch_bounds__(kThreads)
    rank_tiles(const __grid_constant__ Pass pass, const __grid_constant__ Keys source) {
  __shared__ uint32_t words[kBlockItems];  // digit << kTileBits | index
  __shared__ int starts[kBlockItems + 1];  // where each bucket starts among the sorted words
  const int64_t first = int64_t{blockIdx.x} * kBlockItems;
  const int size = static_cast<int>(lesser(pass.count - first, kBlockItems));
  uint64_t keys[kItems] = {};
  source.read(first + threadIdx.x, pass.count, keys);
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    const int index = threadIdx.x + k * kThreads;
    // Pad a partial tile with words of the last bucket, which the stable sort leaves at the end.
    words[index] = (index < size ? pass.digit(keys[k]) : pass.buckets - 1) << kTileBits | index;
  }
  __syncthreads();
  sort_tile(words, pass.digit_bits);

  for (int bucket = threadIdx.x; bucket <= pass.buckets; bucket += kThreads) {
    starts[bucket] = count_below(words, size, static_cast<uint32_t>(bucket) << kTileBits);
  }
  __syncthreads();
  for (int bucket = threadIdx.x; bucket < pass.buckets; bucket += kThreads) {
    pass.table[bucket * pass.tiles + blockIdx.x] = starts[bucket + 1] - starts[bucket];
  }
  for (int at = threadIdx.x; at < size; at += kThreads) {
    const int rank = at - starts[words[at] >> kTileBits];
    pass.ranked[first + at] = rank << kTileBits | (words[at] & kIndexMask);
  }
}

// Runs one block per bucket. If the sort has a single pass, the buckets are the shards, so their
// totals also go to `counts`, except the last, which is of the ids with no owner. Otherwise
// `counts` is null.
__global__ void __launch_bounds__(kThreads)
    scan_buckets(const __grid_constant__ Pass pass, int64_t* counts) {
  uint64_t* const row = pass.table + blockIdx.x * pass.tiles;
  uint64_t total = 0;
  for (int64_t round = 0; round < pass.tiles; round += kBlockItems) {
    const int64_t first = round + threadIdx.x * kItems;
    uint64_t sums[kItems];
#pragma unroll
    for (int k = 0; k < kItems; ++k) sums[k] = first + k < pass.tiles ? row[first + k] : 0;
    const uint64_t added = scan_block(sums);
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      if (first + k < pass.tiles) row[first + k] = total + sums[k];
    }
    total += added;
  }
  if (threadIdx.x != 0) return;
  pass.totals[blockIdx.x] = total;
  if (counts && blockIdx.x + 1 < gridDim.x) counts[blockIdx.x] = total;
}

// The outputs that the last pass writes in addition to `order`. In earlier passes `local` is null.
struct Results {
  char* local;
  int64_t width;
  int64_t* inverse;
  KeyRule rule;
};

// Neighbouring threads take neighbouring ids of the sorted tile, so their stores mostly coalesce.
// In the first pass `from.keys` may alias `results.inverse`. `to.keys` is null if the sorted keys
// are not needed.
__global__ void __launch_bounds__(kThreads)
    move_tiles(const __grid_constant__ Pass pass, Sequence from, Sequence to,
               const __grid_constant__ Results results) {
  __shared__ uint64_t starts[kBlockItems];  // where this tile's first id of each bucket goes
  uint64_t sums[kItems];
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    const int bucket = threadIdx.x * kItems + k;
    sums[k] = bucket < pass.buckets ? pass.totals[bucket] : 0;
  }
  scan_block(sums);
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    const int bucket = threadIdx.x * kItems + k;
    if (bucket >= pass.buckets) continue;
    starts[bucket] = sums[k] + pass.table[bucket * pass.tiles + blockIdx.x];
  }
  __syncthreads();

  const int64_t first = int64_t{blockIdx.x} * kBlockItems;
  const int64_t end = lesser(first + kBlockItems, pass.count);
  for (int64_t at = first + threadIdx.x; at < end; at += kThreads) {
    const uint32_t ranked = pass.ranked[at];
    const int64_t source = first + (ranked & kIndexMask);
    const uint64_t key = from.keys[source];
    const int64_t position = from.positions ? from.positions[source] : source;
    const int64_t place = starts[pass.digit(key)] + (ranked >> kTileBits);
    to.positions[place] = position;
    if (to.keys) to.keys[place] = key;
    if (!results.local) continue;
    results.inverse[position] = place;
    const KeyRule& rule = results.rule;
    const uint64_t local = rule.owner_of(key) < rule.nshards ? rule.local_of(key) : UINT64_MAX;
    char* const out = results.local + place * results.width;
    results.width == 4 ? store(out, static_cast<uint32_t>(local)) : store(out, local);
  }
}

// Computes `counts` after a sort of several passes, or of no ids. One thread per shard searches the
// sorted keys for the shard's start and end.
__global__ void __launch_bounds__(kThreads)
    count_shards(const uint64_t* keys, int64_t count, const __grid_constant__ KeyRule rule,
                 int64_t* counts) {
  const uint64_t shard = uint64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (shard >= rule.nshards) return;
  counts[shard] = count_below(keys, count, rule.first_key(shard + 1)) -
                  count_below(keys, count, rule.first_key(shard));
}

template <class Index, int kRank>
void rank_ids(const RoutePlan& plan, const Pass& pass, const Walk<Index, kRank>& walk,
              uint64_t* keys, Queue queue) {
  const NewKeys<Index, kRank> source{
      walk, plan.ids.src, plan.ids.width, plan.index_num, plan.drop, KeyRule(plan), keys};
  launch(queue, rank_tiles<NewKeys<Index, kRank>>, pass.tiles, pass, source);
}

}  // namespace

void route(const RoutePlan& plan, uint64_t* scratch, Queue queue) {
  const RoutePasses layout(plan.count, plan.nshards);
  const KeyRule rule(plan);
  const int64_t count = plan.count;
  uint64_t* const table = scratch + layout.buckets;
  uint64_t* const ranked = table + layout.buckets * layout.tiles;
  uint64_t* const spare = ranked + divide_up(count, 2);
  Pass pass{count,          layout.tiles, rule.local_bits, layout.digit_bits,
            layout.buckets, scratch,      table,           reinterpret_cast<uint32_t*>(ranked)};
  const bool is_one_pass = layout.passes == 1;

  // The first pass keeps its keys in `inverse`, which is not written until the last pass.
  Sequence from{reinterpret_cast<uint64_t*>(plan.inverse), nullptr};
  for (int left = layout.passes - 1; left >= 0 && count > 0; --left) {
    if (from.positions) {
      launch(queue, rank_tiles<StoredKeys>, pass.tiles, pass, StoredKeys{from.keys});
    } else {
      with_walk(Transfer(plan.ids), static_cast<int>(plan.ids.width),
                [&](const auto& walk) { rank_ids(plan, pass, walk, from.keys, queue); });
    }
    launch(queue, scan_buckets, pass.buckets, pass, is_one_pass ? plan.counts : nullptr);
    // The passes alternate between two buffers, in such an order that the last pass writes to
    // `order`.
    const Sequence to =
        left % 2 == 0 ? Sequence{is_one_pass ? nullptr : spare, plan.order}
                      : Sequence{spare + count, reinterpret_cast<int64_t*>(spare + 2 * count)};
    const Results results{left == 0 ? plan.ids.dst : nullptr, plan.ids.width, plan.inverse, rule};
    launch(queue, move_tiles, pass.tiles, pass, from, to, results);
    from = to;
    pass.shift += pass.digit_bits;
  }
  if (is_one_pass && count > 0) return;
  launch(queue, count_shards, divide_up(plan.nshards, kThreads), from.keys, count, rule,
         plan.counts);
}

}  // namespace ext::cuda
