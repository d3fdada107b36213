// array_gather's gradient: `sums[index[place]] += terms[place]` for every place.
//
// One thread adds all the terms of an output element, in the order of their places. So the result
// is deterministic, and has the CPU's bits. Only the additions must follow each other, so the terms
// are loaded ahead of them. The kernels differ in how they find the places that select one slot:
//
//   sum_unsorted    A short index needs no sort. For each place, a group of threads compares its
//                   index with all the others.
//   sum_sorted      Otherwise the places come sorted by index. A place's position in that order is
//                   its rank, and a slot's places have consecutive ranks.
//   sum_hot_slots   A slot with many terms, such as a padding token's, is hot. sum_sorted skips it,
//                   and a whole block loads its terms into shared memory for the threads that add.
//
// A line is one row of the index in one plane, as in cpu/gather_sum.cpp.
#include <bit>

#include "common/divisor.h"
#include "cuda/accumulation.cuh"
#include "cuda/integers.cuh"
#include "cuda/scan.cuh"
#include "cuda/search.cuh"
#include "plans/gather_on_gpu.h"

namespace ext::cuda {
namespace {

// How many places' terms a thread loads before it adds them. More hide more latency when an index
// repeats. But they need registers, and sum_sorted depends on having many threads resident.
constexpr int kSortedAhead = 4, kUnsortedAhead = 8;

// A checkpoint is a rank that is a multiple of this. A slot is hot if it has two checkpoints, which
// both kernels can tell from a few loads. So sum_sorted adds fewer than twice this many terms.
// Closer checkpoints would shorten its longest loop, but give whole blocks to slots with few terms.
constexpr int kCheckpointRanks = 64;

// A shorter row is not worth the launch of sum_hot_slots, and sum_sorted adds all its terms.
EXT_PORTABLE bool may_have_hot_slots(const SlotSumPlan& plan) {
  return plan.places.size > kThreads;
}

// A block of sum_hot_slots adds this many elements of a slot. Fewer would spread a slot over more
// blocks, but shorten the contiguous pieces that each loads.
constexpr int kHotElements = 16;

// How the threads or blocks of a launch divide the terms, innermost first.
struct Division {
  Divisor<uint64_t> elements, places, planes;

  int64_t count(const SlotSumPlan& plan) const {
    return plan.rows.size * planes.value * places.value * elements.value;
  }
};

// Where one element of a line lies, in the terms of its first place and in the sums of its first
// slot.
template <class Float>
struct Element {
  const char* terms;
  Float* sums;

  __device__ __forceinline__ Element(const SlotSumPlan& plan, int64_t row, int64_t plane,
                                     int64_t element)
      : terms(plan.terms + row * plan.rows.stride + plane * plan.planes.stride +
              element * plan.elements.stride),
        sums(reinterpret_cast<Float*>(plan.sums) +
             (row * plan.planes.size + plane) * plan.slots * plan.elements.size + element) {}
};

// One thread's sums: up to kItems elements of a slot, `step` apart, so that neighbouring threads
// access neighbouring elements.
template <class Float>
class Sums {
 public:
  __device__ __forceinline__ Sums(const SlotSumPlan& plan, int64_t row, int64_t plane,
                                  int64_t element, int64_t step)
      : plan_(plan), first_(plan, row, plane, element), step_(step) {
#pragma unroll
    for (int i = 0; i < kItems; ++i) count_ += element + i * step < plan.elements.size;
  }

  // Adds the terms at the first `count` of `places`, in that order.
  template <class Place, int kCount>
  __device__ __forceinline__ void add(const Place (&places)[kCount], int count) {
    // A sum starts as +0 and so is never -0. Adding the zeros that remain here changes no bit of
    // it.
    Float terms[kCount][kItems] = {};
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      const char* const first = first_.terms + places[k] * plan_.places.stride;
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        if (k >= count || i >= count_) continue;
        terms[k][i] = load<Float>(first + i * step_ * plan_.elements.stride);
      }
    }
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
#pragma unroll
      for (int i = 0; i < kItems; ++i) sums_[i] += to_accumulator(terms[k][i]);
    }
  }

  __device__ __forceinline__ void write(int64_t slot) const {
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (i >= count_) continue;
      store(first_.sums + slot * plan_.elements.size + i * step_,
            from_accumulator<Float>(sums_[i]));
    }
  }

 private:
  const SlotSumPlan& plan_;
  Element<Float> first_;
  int64_t step_;
  int count_ = 0;
  Accumulator<Float> sums_[kItems] = {};
};

// The places of one row that select the same slot as a given one.
struct Matches {
  uint32_t first, count;
  uint32_t mask[kMostUnsortedPlaces / 32];  // a bit for each place
};

// A place has `groups` groups of 2^group_shift threads, which divide its planes and elements. Each
// group finds the place's Matches. The groups of the first match add, and the others do nothing.
template <class Float>
__global__ void __launch_bounds__(kThreads)
    sum_unsorted(const __grid_constant__ SlotSumPlan plan,
                 const __grid_constant__ Division division, Divisor<uint64_t> groups,
                 int group_shift) {
  static_assert(kMostUnsortedPlaces / 32 <= kWarp, "each thread clears at most one word");
  __shared__ Matches of_group[kThreads / kWarp];
  Matches& matches = of_group[threadIdx.x >> group_shift];
  const uint32_t group_size = 1 << group_shift, member = threadIdx.x % group_size;
  uint64_t row = thread_number() >> group_shift;
  uint64_t plane = groups.split(row) * group_size + member;
  const int64_t element = division.elements.split(plane);
  const uint32_t place = division.places.split(row), places = plan.places.size;
  const bool is_in_index = static_cast<int64_t>(row) < plan.rows.size;
  const Integers index = plan.index.of_row(is_in_index ? row : 0);
  const int64_t slot = index[place];
  const bool has_slot = is_in_index && is_slot(slot, plan.slots);

  if (member < kMostUnsortedPlaces / 32) matches.mask[member] = 0;
  if (member == 0) matches.first = place, matches.count = 0;
  __syncthreads();
#pragma unroll 1
  for (uint32_t first = member; has_slot && first < places; first += kItems * group_size) {
    int64_t others[kItems], slots[kItems];
#pragma unroll
    for (int k = 0; k < kItems; ++k) others[k] = lesser(first + k * group_size, places - 1);
    load_integers(index, others, slots);
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      const uint32_t other = first + k * group_size;
      if (other >= places || slots[k] != slot) continue;
      if (other < place) {
        atomicMin(&matches.first, other);
      } else {
        atomicAdd(&matches.count, 1u);
        atomicOr(&matches.mask[other / 32], 1u << other % 32);
      }
    }
  }
  __syncthreads();
  if (!has_slot || matches.first != place || plane >= division.planes.value) return;

  Sums<Float> sums(plan, row, plane, element, division.elements.value);
  uint32_t word = place / 32, bits = matches.mask[word];
#pragma unroll 1
  for (int left = matches.count; left > 0; left -= kUnsortedAhead) {
    int next[kUnsortedAhead] = {};
#pragma unroll
    for (int k = 0; k < kUnsortedAhead; ++k) {
      if (k >= left) continue;
#pragma unroll 1
      while (bits == 0) bits = matches.mask[++word];
      next[k] = word * 32 + __ffs(bits) - 1;
      bits &= bits - 1;
    }
    sums.add(next, left);
  }
  sums.write(slot);
}

// One row of the index, in sorted order.
class SortedRow {
 public:
  __device__ __forceinline__ SortedRow(const SlotSumPlan& plan, int64_t row)
      : size(plan.places.size), index_(plan.index.of_row(row)), order_(plan.order + row * size) {}

  // A rank outside the row stands for the nearest one inside, so that a load needs no branch.
  __device__ __forceinline__ int64_t place_at(int64_t rank) const {
    return load<int64_t>(order_ + (rank < 0 ? 0 : lesser(rank, size - 1)));
  }

  // Loads the places and the slots of the ranks `first`, `first + step`, and so on.
  template <int kCount>
  __device__ __forceinline__ void read(int64_t first, int64_t step, int64_t (&places)[kCount],
                                       int64_t (&slots)[kCount]) const {
#pragma unroll
    for (int k = 0; k < kCount; ++k) places[k] = place_at(first + k * step);
    load_integers(index_, places, slots);
  }

  __device__ __forceinline__ int64_t slot_at(int64_t rank) const { return index_[place_at(rank)]; }

  // The ranks of `slot`, which must not be negative. See search_as_block.
  __device__ __forceinline__ IndexRange find_as_block(int64_t slot) const {
    const auto read_two = [this](const int64_t (&ranks)[2], int64_t (&slots)[2]) {
      int64_t places[2];
      read(ranks[0], ranks[1] - ranks[0], places, slots);
    };
    return search_as_block(read_two, size, slot - 1, slot);
  }

  int64_t size;

 private:
  Integers index_;
  const int64_t* order_;
};

// Each rank has threads for its elements. Those of a slot's first rank add, and the others do
// nothing.
template <class Float>
__global__ void __launch_bounds__(kThreads) sum_sorted(const __grid_constant__ SlotSumPlan plan,
                                                       const __grid_constant__ Division division) {
  uint64_t row = thread_number();
  const int64_t element = division.elements.split(row), rank = division.places.split(row);
  const int64_t plane = division.planes.split(row);
  if (static_cast<int64_t>(row) >= plan.rows.size) return;

  const SortedRow sorted(plan, row);
  int64_t near_places[3], near_slots[3];  // of this rank and its two neighbours
  sorted.read(rank - 1, 1, near_places, near_slots);
  const int64_t slot = near_slots[1], own_place[] = {near_places[1]};
  if (!is_slot(slot, plan.slots) || (rank > 0 && near_slots[0] == slot)) return;

  Sums<Float> sums(plan, row, plane, element, division.elements.value);
  sums.add(own_place, 1);
  if (near_slots[2] == slot) {
    const int64_t second_checkpoint = (divide_up(rank, kCheckpointRanks) + 1) * kCheckpointRanks;
    const bool may_be_hot = may_have_hot_slots(plan) && second_checkpoint < sorted.size;
    if (may_be_hot && sorted.slot_at(second_checkpoint) == slot) return;
    int count = kSortedAhead;
#pragma unroll 1
    for (int64_t next = rank + 1; count == kSortedAhead; next += kSortedAhead) {
      int64_t places[kSortedAhead], slots[kSortedAhead];
      sorted.read(next, 1, places, slots);
      count = 0;
#pragma unroll
      for (int k = 0; k < kSortedAhead; ++k) count += next + k < sorted.size && slots[k] == slot;
      sums.add(places, count);
    }
  }
  sums.write(slot);
}

// Sums kHotElements elements of a slot, from `first_element` on. Every thread of the block must
// call this function.
//
// Each round adds the terms of kThreads ranks from shared memory. Meanwhile the next round's terms,
// and the places of the round after that, are on their way into registers.
template <class Float>
__device__ __forceinline__ void sum_as_block(const SlotSumPlan& plan, int64_t row, int64_t plane,
                                             int64_t first_element, int64_t slot) {
  constexpr int kRanksAtOnce = kThreads / kHotElements, kLoads = kThreads / kRanksAtOnce;
  __shared__ int64_t offsets[kThreads];  // of the next round's terms
  __shared__ Accumulator<Float> terms[kThreads][kHotElements];
  const SortedRow sorted(plan, row);
  const IndexRange ranks = sorted.find_as_block(slot);
  const int column = threadIdx.x % kHotElements, own_rank = threadIdx.x / kHotElements;
  const bool has_element = first_element + column < plan.elements.size;
  const bool adds = has_element && own_rank == 0;
  const Element<Float> element(plan, row, plane, has_element ? first_element + column : 0);

  Float loaded[kLoads] = {};
  Accumulator<Float> sum = 0;
  int64_t place = sorted.place_at(ranks.begin + threadIdx.x);
  // The first round only loads, and the last one only adds.
#pragma unroll 1
  for (int64_t next = ranks.begin; next < ranks.end + kThreads; next += kThreads) {
    offsets[threadIdx.x] = place * plan.places.stride;
#pragma unroll
    for (int k = 0; k < kLoads; ++k) {
      terms[k * kRanksAtOnce + own_rank][column] = to_accumulator(loaded[k]);
    }
    __syncthreads();
    place = sorted.place_at(next + kThreads + threadIdx.x);
    const int to_load = has_element ? lesser(ranks.end - next, kThreads) : 0;
#pragma unroll
    for (int k = 0; k < kLoads; ++k) {
      const int at = k * kRanksAtOnce + own_rank;
      // As in Sums, a zero stands in for a term that is missing.
      loaded[k] = at < to_load ? load<Float>(element.terms + offsets[at]) : Float{};
    }
    if (adds && next > ranks.begin) {
#pragma unroll 32
      for (int at = 0; at < kThreads; ++at) sum += terms[at][column];
    }
    __syncthreads();
  }
  if (adds) store(element.sums + slot * plan.elements.size, from_accumulator<Float>(sum));
}

// A block looks at the checkpoints among kThreads ranks, and sums each hot slot whose first
// checkpoint is one of them. Asking for fewer resident blocks keeps registers from spilling.
template <class Float>
__global__ void __launch_bounds__(kThreads, sizeof(Float) == 8 ? 2 : 3)
    sum_hot_slots(const __grid_constant__ SlotSumPlan plan,
                  const __grid_constant__ Division division) {
  constexpr int kCheckpoints = kThreads / kCheckpointRanks;
  uint64_t row = blockIdx.x;
  const int64_t element = division.elements.split(row) * kHotElements;
  const int64_t first = division.places.split(row) * kThreads, plane = division.planes.split(row);
  const SortedRow sorted(plan, row);
  int64_t places[kCheckpoints + 2], slots[kCheckpoints + 2];  // with one more at each end
  sorted.read(first - kCheckpointRanks, kCheckpointRanks, places, slots);
  uint32_t owned = 0;
#pragma unroll
  for (int k = 0; k < kCheckpoints; ++k) {
    const int64_t rank = first + k * kCheckpointRanks, slot = slots[k + 1];
    const bool is_first = rank == 0 || slots[k] != slot;
    const bool has_second = rank + kCheckpointRanks < sorted.size && slots[k + 2] == slot;
    owned |= uint32_t{is_first && has_second && is_slot(slot, plan.slots)} << k;
  }
#pragma unroll 1
  for (; owned != 0; owned &= owned - 1) {
    const int64_t slot = sorted.slot_at(first + (__ffs(owned) - 1) * kCheckpointRanks);
    sum_as_block<Float>(plan, row, plane, element, slot);
  }
}

Division divide(const SlotSumPlan& plan, int64_t elements_each, int64_t places_each) {
  return {Divisor<uint64_t>(divide_up(plan.elements.size, elements_each)),
          Divisor<uint64_t>(divide_up(plan.places.size, places_each)),
          Divisor<uint64_t>(plan.planes.size)};
}

template <class Float>
void sum_as(const SlotSumPlan& plan, Queue queue) {
  const Division threads = divide(plan, kItems, 1);
  if (plan.order == nullptr) {
    const uint64_t of_place = threads.planes.value * threads.elements.value;
    const int group_size = std::bit_ceil(std::clamp<uint64_t>(of_place, kWarp, kThreads));
    const int64_t groups = divide_up(of_place, group_size);
    launch(queue, sum_unsorted<Float>,
           divide_up(plan.rows.size * plan.places.size * groups * group_size, kThreads), plan,
           threads, Divisor<uint64_t>(groups), __builtin_ctz(group_size));
    return;
  }
  launch(queue, sum_sorted<Float>, divide_up(threads.count(plan), kThreads), plan, threads);
  if (!may_have_hot_slots(plan)) return;
  const Division blocks = divide(plan, kHotElements, kThreads);
  launch(queue, sum_hot_slots<Float>, blocks.count(plan), plan, blocks);
}

}  // namespace

void sum_slots(const SlotSumPlan& plan, Queue queue) {
  plan.is_double ? sum_as<double>(plan, queue) : sum_as<float>(plan, queue);
}

void sum_narrow_slots(const SlotSumPlan& plan, ElementType type, Queue queue) {
  type == ElementType::kHalf ? sum_as<HalfBits>(plan, queue) : sum_as<BFloat16Bits>(plan, queue);
}

}  // namespace ext::cuda
