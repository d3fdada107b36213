// A stable radix sort of ids by owner, with no atomics. Up to 1,023 shards take one pass, which is
// a counting sort, and each 10 more bits of their number another. A pass is three launches:
//
//   rank_tiles     sorts each tile by the pass's digit, and counts each bucket's ids in it
//   scan_buckets   sums each bucket's counts, tile by tile
//   move_tiles     moves an id past the lower buckets, and past its own in the earlier tiles
#include "common/route_keys.h"
#include "cuda/copy/vector.cuh"
#include "cuda/copy/walk.cuh"
#include "cuda/fail.cuh"
#include "cuda/scan.cuh"

namespace ext::cuda {
namespace {

static_assert(1 << kTileBits == kBlockItems);

// A word about one id of a tile has its index in the tile in these bits.
constexpr uint32_t kIndexMask = kBlockItems - 1;

// Ids in the order of the passes so far.
struct Sequence {
  uint64_t* keys;
  int64_t* positions;  // in the input; null for the input's own order
};

struct Pass {
  int64_t count, tiles;
  int shift, digit_bits, buckets;
  uint64_t* totals;  // of each bucket
  uint64_t* table;   // [bucket][tile]: a count, and after the scan the sum of those before it
  uint32_t* ranked;  // each tile's ids, sorted: rank in the bucket << kTileBits | index

  __device__ __forceinline__ uint32_t digit(uint64_t key) const {
    return static_cast<uint32_t>(key >> shift) & ((1u << digit_bits) - 1);
  }
};

// The first pass makes the keys. This and StoredKeys give those of `first + k * kThreads`.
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

// Needs `values` partitioned by that comparison.
template <class Value, class Index>
__device__ __forceinline__ Index count_below(const Value* values, Index count, Value bound) {
  Index low = 0;
  while (low < count) {
    const Index middle = low + (count - low) / 2;
    values[middle] < bound ? low = middle + 1 : count = middle;
  }
  return low;
}

// Sorts a tile's words stably by the `bits` above their index, two bits at a time: one scan keeps
// the running counts of all four values, in 16 bits each. Every thread of the block must call it.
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
    // The product adds each field to all the higher ones.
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
  __shared__ int starts[kBlockItems + 1];  // of each bucket, among the sorted words
  const int64_t first = int64_t{blockIdx.x} * kBlockItems;
  const int size = static_cast<int>(lesser(pass.count - first, kBlockItems));
  uint64_t keys[kItems] = {};
  source.read(first + threadIdx.x, pass.count, keys);
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    const int index = threadIdx.x + k * kThreads;
    // What fills up the last tile stays at its end, in the last bucket.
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

// A block for each bucket. In a sort of one pass the buckets are the shards, and `counts` is set.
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

// What the last pass writes beside `order`. For the others, `local` is null.
struct Results {
  char* local;
  int64_t width;
  int64_t* inverse;
  KeyRule rule;
};

// Neighbouring threads take neighbours in the sorted tile, so their stores mostly coalesce.
// `from.keys` may be `results.inverse` if `from` is in the input's order; `to.keys` may be null.
__global__ void __launch_bounds__(kThreads)
    move_tiles(const __grid_constant__ Pass pass, Sequence from, Sequence to,
               const __grid_constant__ Results results) {
  __shared__ uint64_t starts[kBlockItems];  // of this tile's ids in each bucket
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

// A thread for each shard finds its ids among the sorted keys.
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

  Sequence from{reinterpret_cast<uint64_t*>(plan.inverse), nullptr};
  for (int left = layout.passes - 1; left >= 0 && count > 0; --left) {
    if (from.positions) {
      launch(queue, rank_tiles<StoredKeys>, pass.tiles, pass, StoredKeys{from.keys});
    } else {
      with_walk(Transfer(plan.ids), static_cast<int>(plan.ids.width),
                [&](const auto& walk) { rank_ids(plan, pass, walk, from.keys, queue); });
    }
    launch(queue, scan_buckets, pass.buckets, pass, is_one_pass ? plan.counts : nullptr);
    // Two sequences take turns, so that the last pass fills `order`.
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
