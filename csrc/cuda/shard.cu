// shard_index and shard_range, which are elementwise: an id in [start, start + size) becomes id -
// start, and any other becomes the fill. In the same pass, shard_index asserts that each id is
// valid, and shard_range writes the mask `foreign` of the ids outside the shard.
//
// Contiguous ids are mapped 16 bytes at a time, and the first block maps the few that are left
// over. Strided ids are located one by one, with a Walk.
#include "common/shard_math.h"
#include "cuda/copy/vector.cuh"
#include "cuda/copy/walk.cuh"
#include "cuda/fail.cuh"
#include "plans/shard.h"

namespace ext::cuda {
namespace {

template <class Id>
struct Sharding {
  Id* out;
  bool* foreign;
  const char* ids;
  ShardRule rule;

  // Maps the ids that start at flat index `position`, and stores the results.
  template <int kLanes>
  __device__ __forceinline__ void map(Vector<Id, kLanes> global, int64_t position) const {
    const Id start = static_cast<Id>(rule.start), size = static_cast<Id>(rule.size);
    Vector<Id, kLanes> local;
    Vector<bool, kLanes> is_foreign;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      const Id id = global.lanes[i];
      local.lanes[i] = local_id(id, start, size, static_cast<Id>(rule.fill));
      is_foreign.lanes[i] = id - start >= size;
      if (!foreign && id >= static_cast<Id>(rule.id_count)) {
        fail("ext::shard_index: input.flatten()[$0] is $1, outside [0, $2]", position + i,
             static_cast<std::make_signed_t<Id>>(id), rule.id_count - 1);
      }
    }
    store(out + position, local);
    if (foreign) store(foreign + position, is_foreign);
  }
};

// The output is aligned to 16 bytes, but the input may not be.
template <class Id>
__global__ void __launch_bounds__(kThreads)
    shard_contiguous(const __grid_constant__ Sharding<Id> sharding, int64_t count) {
  constexpr int kLanes = Vector<Id>::kLanes;
  const int64_t first = (int64_t{blockIdx.x} * kBlockItems + threadIdx.x) * kLanes;
  const bool aligned = address_bits(sharding.ids) % kVectorBytes == 0;
  Vector<Id> vectors[kItems] = {};
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    const int64_t position = first + k * kThreads * kLanes;
    const char* source = sharding.ids + position * sizeof(Id);
    if (position + kLanes > count) continue;
    if (aligned) {
      vectors[k] = load<Vector<Id>>(source);
    } else {
#pragma unroll
      for (int i = 0; i < kLanes; ++i) vectors[k].lanes[i] = load<Id>(source + i * sizeof(Id));
    }
  }
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    const int64_t position = first + k * kThreads * kLanes;
    if (position + kLanes <= count) sharding.map(vectors[k], position);
  }
  const int64_t left_over = count / kLanes * kLanes + threadIdx.x;
  if (blockIdx.x == 0 && left_over < count) {
    sharding.map(load<Vector<Id, 1>>(sharding.ids + left_over * sizeof(Id)), left_over);
  }
}

template <class Id, class Index, int kRank>
__global__ void __launch_bounds__(kThreads)
    shard_strided(const __grid_constant__ Sharding<Id> sharding,
                  const __grid_constant__ Walk<Index, kRank> walk) {
  const Index first = Index{blockIdx.x} * kBlockItems + threadIdx.x;
  Place<Index> places[kItems];
  walk.locate(first, places);
  Vector<Id, 1> ids[kItems] = {};
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    if (first + k * kThreads < walk.items)
      ids[k] = load<Vector<Id, 1>>(sharding.ids + places[k].src);
  }
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    if (first + k * kThreads < walk.items) sharding.map(ids[k], first + k * kThreads);
  }
}

template <class Id, class Index, int kRank>
void launch_strided(const Sharding<Id>& sharding, const Walk<Index, kRank>& walk, Queue queue) {
  launch(queue, shard_strided<Id, Index, kRank>, divide_up(walk.items, kBlockItems), sharding,
         walk);
}

template <class Id>
void shard_as(const ShardPlan& plan, Queue queue) {
  const Sharding<Id> sharding{reinterpret_cast<Id*>(plan.ids.dst), plan.foreign, plan.ids.src,
                              plan.rule};
  const Transfer transfer(plan.ids);
  if (transfer.rank > 0) {
    return with_walk(transfer, sizeof(Id),
                     [&](const auto& walk) { launch_strided(sharding, walk, queue); });
  }
  launch(queue, shard_contiguous<Id>, divide_up(transfer.run, kBlockItems * kVectorBytes), sharding,
         plan.ids.shape.numel());
}

}  // namespace

void shard(const ShardPlan& plan, Queue queue) {
  plan.ids.width == 4 ? shard_as<uint32_t>(plan, queue) : shard_as<uint64_t>(plan, queue);
}

}  // namespace ext::cuda
