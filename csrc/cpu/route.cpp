// shard_route: a stable counting sort of ids by the shard that owns them. The ids are cut into
// chunks. Threads count each chunk's owners, one thread turns the counts into output positions
// (cursors), and threads then move each id to its position. With three shards:
//
//     owners    1 0 1 | 0 2 1     in two chunks
//     counts    1 2 0 | 1 1 1     of each shard, in each chunk
//     cursors   0 2 5 | 1 4 5     their running sum, shard by shard
//     inverse   2 0 3 | 1 5 4     each id takes its chunk's cursor, and advances it
//
// Between the passes, `inverse` holds each id's key: its owner and its local id in one word (see
// common/route_keys.h).
#include "cpu/route.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <utility>
#include <vector>

#include "cpu/copy/strided_copy.h"
#include "cpu/isa.h"
#include "cpu/parallel.h"

namespace ext::cpu {
namespace {

// The cost of one pass over an id, as the bytes that could be written in the same time.
constexpr int64_t kIdCost = 16;

// Keys are made and then counted this many at a time: enough to transpose strided ids well, few
// enough to be still in L2.
constexpr int64_t kBlockIds = 16 << 10;

// More chunks of ids balance better and can use more threads, but each chunk has a cursor for every
// shard, and a single thread sums all of those.
constexpr int64_t kMinChunkIds = kBytesPerThread / kIdCost, kMostChunks = 64;
constexpr int64_t kMinIdsPerCursor = 4;

// Up to this many shards, going through all their counts costs next to nothing.
constexpr int64_t kFewShards = 256;

// Ids are counted and placed this many at a time. Neighbouring ids often update the same counter,
// and a load that follows a store to an unknown address is slow. A larger batch would run out of
// registers.
constexpr int kBatch = 4;

constexpr int64_t kWordsPerLine = kCacheLine / sizeof(int64_t);

void clear_counts(const RoutePlan& plan) {
  parallel_ranges(plan.nshards, sizeof(int64_t), [&](int64_t begin, int64_t end) {
    std::fill(plan.counts + begin, plan.counts + end, 0);
  });
}

KeyPlan plan_keys(const RoutePlan& plan) {
  KeyPlan keys{KeyRule(plan), plan.index_num, plan.ids.width, plan.index_num <= INT32_MAX, {}, {}};
  if (keys.is_narrow) {
    keys.by_size = Divisor<uint32_t>(keys.rule.by_size.value);
    keys.by_long_size = Divisor<uint32_t>(keys.rule.by_long_size.value);
  }
  return keys;
}

// Adds the number of keys of each owner to `counts`. Ids with no owner go to element `nshards`.
void count_owners(const uint64_t* keys, int64_t count, const KeyRule rule, int64_t* counts) {
  int64_t i = 0;
  if (rule.nshards <= kFewShards && count >= kBatch * kFewShards) {
    uint32_t apart[kFewShards + 1][kBatch] = {};
    for (; i + kBatch <= count; i += kBatch) {
      for (int j = 0; j < kBatch; ++j) ++apart[rule.owner_of(keys[i + j])][j];
    }
    for (uint64_t owner = 0; owner <= rule.nshards; ++owner) {
      for (const uint32_t each : apart[owner]) counts[owner] += each;
    }
  }
  for (; i < count; ++i) ++counts[rule.owner_of(keys[i])];
}

template <class Id>
class Router {
 public:
  explicit Router(const RoutePlan& plan)
      : plan_(plan),
        key_plan_(plan_keys(plan)),
        keys_(reinterpret_cast<uint64_t*>(plan.inverse)),
        local_(reinterpret_cast<Id*>(plan.ids.dst)) {}

  bool run() {
    const bool is_sparse = plan_.nshards > std::max(plan_.count, kFewShards);
    const int64_t owned = is_sparse ? sort_among_used_shards() : sort_in_chunks();
    if (!valid_) return false;
    std::fill(local_ + owned, local_ + plan_.count, -1);
    return true;
  }

 private:
  void make_keys(int64_t begin, int64_t end) {
    const CopyPlan& ids = plan_.ids;
    const bool contiguous = is_contiguous(ids.shape, ids.width, ids.src_strides);
    if (!contiguous) copy_elements(layout_of(ids), ids.dst, ids.src, begin, end);
    const char* const source = (contiguous ? ids.src : ids.dst) + begin * sizeof(Id);
    const bool in_range =
        loops<RouteLoops>().make_keys(keys_ + begin, source, end - begin, key_plan_);
    if (!in_range && !plan_.drop) valid_ = false;
  }

  // Moves ids [begin, end) to their sorted positions. `cursor_of(owner)` returns a reference to the
  // next free position of a shard.
  template <class CursorOf>
  [[gnu::noinline]] void place(int64_t begin, int64_t end, const CursorOf cursor_of) const {
    const KeyRule rule = key_plan_.rule;  // copies, which the stores below cannot alias
    uint64_t* const keys = keys_;
    int64_t* const order = plan_.order;
    Id* const local = local_;
    const auto place_batch = [&]<int kSize>(int64_t first) EXT_INLINED {
      uint64_t batch[kSize];
      int64_t places[kSize];
      for (int j = 0; j < kSize; ++j) batch[j] = keys[first + j];
      for (int j = 0; j < kSize; ++j) places[j] = cursor_of(rule.owner_of(batch[j]))++;
      for (int j = 0; j < kSize; ++j) {
        order[places[j]] = first + j;
        local[places[j]] = static_cast<Id>(rule.local_of(batch[j]));
        keys[first + j] = places[j];
      }
    };
    for (; begin + kBatch <= end; begin += kBatch) place_batch.template operator()<kBatch>(begin);
    for (; begin < end; ++begin) place_batch.template operator()<1>(begin);
  }

  // Both sorts return how many ids have an owner.
  int64_t sort_in_chunks() {
    const int64_t count = plan_.count, nshards = plan_.nshards;
    const int64_t fitting = count / std::max(kMinChunkIds, nshards * kMinIdsPerCursor);
    const int64_t chunks = std::bit_floor<uint64_t>(std::clamp<int64_t>(fitting, 1, kMostChunks));
    const int64_t chunk_ids = divide_up(count, chunks);
    const int64_t pitch = nshards + 1 + kWordsPerLine;  // no two chunks share a cache line
    std::vector<int64_t> table(chunks * pitch);
    const auto for_each_chunk = [&](const auto& visit) {
      parallel_ranges(chunks, chunk_ids * kIdCost, [&](int64_t first, int64_t last) {
        for (int64_t chunk = first; chunk < last; ++chunk) {
          visit(chunk * chunk_ids, std::min((chunk + 1) * chunk_ids, count), &table[chunk * pitch]);
        }
      });
    };

    for_each_chunk([&](int64_t begin, int64_t end, int64_t* counts) {
      for (; begin < end; begin += kBlockIds) {
        const int64_t size = std::min(kBlockIds, end - begin);
        make_keys(begin, begin + size);
        count_owners(keys_ + begin, size, key_plan_.rule, counts);
      }
    });
    if (!valid_) return 0;
    int64_t total = 0;
    for (int64_t shard = 0; shard <= nshards; ++shard) {
      const int64_t start = total;
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        total += std::exchange(table[chunk * pitch + shard], total);
      }
      if (shard < nshards) plan_.counts[shard] = total - start;
    }
    const int64_t owned = table[nshards];
    for_each_chunk([&](int64_t begin, int64_t end, int64_t* cursors) {
      place(begin, end, [cursors](uint64_t owner) -> int64_t& { return cursors[owner]; });
    });
    return owned;
  }

  // The sort for more shards than ids. `counts` itself holds the cursors, and a bitmap of the used
  // shards lets the running sum skip the empty ones.
  int64_t sort_among_used_shards() {
    const uint64_t nshards = plan_.nshards;
    int64_t* const counts = plan_.counts;
    parallel_ranges(plan_.count, kIdCost,
                    [&](int64_t begin, int64_t end) { make_keys(begin, end); });
    if (!valid_) return 0;
    clear_counts(plan_);

    std::vector<uint64_t> used(divide_up(nshards, 64));
    for (int64_t i = 0; i < plan_.count; ++i) {
      const uint64_t owner = key_plan_.rule.owner_of(keys_[i]);
      if (owner == nshards) continue;
      ++counts[owner];
      used[owner / 64] |= uint64_t{1} << owner % 64;
    }
    const auto for_each_used = [&](const auto& visit) {
      for (size_t word = 0; word < used.size(); ++word) {
        for (uint64_t bits = used[word]; bits != 0; bits &= bits - 1) {
          visit(counts[word * 64 + std::countr_zero(bits)]);
        }
      }
    };
    int64_t owned = 0;
    for_each_used([&](int64_t& count) { owned += std::exchange(count, owned); });
    int64_t last_cursor = owned;
    place(0, plan_.count, [&](uint64_t owner) -> int64_t& {
      return owner < nshards ? counts[owner] : last_cursor;
    });
    // Turns the cursors back into counts: each has stopped where the next shard's started.
    int64_t start = 0;
    for_each_used([&](int64_t& cursor) { cursor -= std::exchange(start, cursor); });
    return owned;
  }

  const RoutePlan& plan_;
  const KeyPlan key_plan_;
  uint64_t* const keys_;
  Id* const local_;
  std::atomic<bool> valid_ = true;
};

}  // namespace

bool route(const RoutePlan& plan) {
  if (plan.count == 0) {
    clear_counts(plan);
    return true;
  }
  return plan.ids.width == 4 ? Router<int32_t>(plan).run() : Router<int64_t>(plan).run();
}

}  // namespace ext::cpu
