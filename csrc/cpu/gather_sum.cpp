// array_gather's gradient and the served `index_add_`: `sums[index[place]] += terms[place]` for
// every place.
//
// This is done for each line, which is one row of the index in one plane (one position of the dims
// before the indexed dim). Threads that split a line divide its slots, as in owned_slots.h. So
// each slot's terms are added by one thread in index order, which is deterministic.
//
// 16-bit terms are added as floats, and each sum is rounded once. If a line has few sums beside its
// terms, they are all kept in a buffer of floats. Otherwise the places that name one slot are
// linked into a chain, which is summed in registers. The index [7, 2, 7] has two chains: places 0
// and 2 for slot 7, and place 1 for slot 2.
#include "cpu/gather_sum.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <utility>
#include <vector>

#include "cpu/copy/segments.h"
#include "cpu/owned_slots.h"

namespace ext::cpu {
namespace {

// For a smaller slot, finding which thread owns it costs more than adding to it. The thread that
// has a line's first place then sums the whole line.
constexpr int64_t kLeastSlotBytesToSplit = 128;

// Threads that split a line skip each other's terms, which defeats the hardware's prefetching. Two
// then take as long as one, unless the terms have this many bytes. More threads make up for that.
constexpr int64_t kLeastSlotBytesForFewThreads = 1024, kManyThreads = 4;

// A slot with fewer elements is added faster one by one than by listing it for the vector loop.
constexpr int64_t kLeastListedElements = 4;

// Offsets are listed this many at a time: enough for prefetching, and few enough for L1.
constexpr int64_t kMaxListed = 512;

// The overhead of one place, expressed as the bytes that could be copied in the same time.
constexpr int64_t kPlaceCost = 16;

// Chaining a place, and starting on a line's chains, cost as much as clearing and rounding this
// many sums in a buffer.
constexpr int64_t kSumsPerChainedPlace = 24, kSumsPerChainedLine = 64;

// Short lines share a buffer of about this many sums, which stays in L1.
constexpr int64_t kBufferedSums = 4096;

// With fewer rows than this, threads would get uneven chunks, so they divide each row's chains.
constexpr int64_t kFewestRowsToSplit = 16;

int64_t count_lines(const SlotSumPlan& plan) {
  return plan.rows.size * plan.planes.size;
}

int64_t place_cost(const SlotSumPlan& plan, int64_t width) {
  return plan.elements.size * width + kPlaceCost;
}

// Adds places [begin, end), which are numbered through all lines, by the vector loop. One list
// collects the offsets of successive lines. Returns what add_to_slots does.
bool add_listed(const SlotSumPlan& plan, int64_t slot_bytes, int64_t begin, int64_t end) {
  const Extent places = plan.places;
  const int64_t slots = plan.slots;
  const bool splits_lines =
      slot_bytes >=
      (plan.threads < kManyThreads ? kLeastSlotBytesForFewThreads : kLeastSlotBytesToSplit);
  RunOffsets list[kMaxListed];
  int64_t count = 0;
  bool has_clash = false;
  const auto flush = [&] {
    has_clash |=
        loops<SumLoops>().add_runs(plan.sums, plan.terms, list, count, slot_bytes, plan.is_double);
    count = 0;
  };
  for_each_line(places.size, begin, end, [&](int64_t line, int64_t first, int64_t last) {
    if (!splits_lines && first > 0) return;
    const bool owns_all = !splits_lines || last - first == places.size;
    const OwnedSlots own_slots(first, last, places.size);
    const int64_t row = line / plan.planes.size, plane = line % plan.planes.size;
    const int64_t sums = line * slots * slot_bytes;
    const int64_t terms = row * plan.rows.stride + plane * plan.planes.stride;
    const Integers index = plan.index.of_row(row);
    for (int64_t place = 0; place < places.size; ++place) {
      const int64_t slot = index[place];
      if (!is_slot(slot, slots)) continue;
      list[count] = {sums + slot * slot_bytes, terms + place * places.stride};
      // Keeps the entry only if this thread owns the slot. A branch would be unpredictable.
      count += owns_all || own_slots.holds(slot * slot_bytes);
      if (count == kMaxListed) flush();
    }
  });
  flush();
  return has_clash;
}

void sum_in_buffers(const SlotSumPlan& plan, ElementType type, AllocateScratch allocate_scratch) {
  const int64_t line_sums = plan.slots * plan.elements.size, width = width_of(type);
  const int64_t batch = divide_up(kBufferedSums, line_sums);
  const int64_t line_cost = plan.places.size * place_cost(plan, width) + line_sums * sizeof(float);
  parallel_ranges(count_lines(plan), line_cost, [&](int64_t begin, int64_t end) {
    const auto scratch = allocate_scratch(lesser(batch, end - begin) * line_sums * sizeof(float));
    float* const buffer = static_cast<float*>(scratch.get());
    for (; begin < end; begin += batch) {
      const int64_t lines = lesser(batch, end - begin);
      std::fill_n(buffer, lines * line_sums, 0.0f);
      loops<SumLoops>().add_elements(reinterpret_cast<char*>(buffer), plan, begin, begin + lines,
                                     type);
      loops<SumLoops>().round_sums(plan.sums + begin * line_sums * width, buffer, lines * line_sums,
                                   type);
    }
  });
}

// The chains of one row of the index. Those of several places come first.
class RowChains {
 public:
  explicit RowChains(const SlotSumPlan& plan)
      : plan_(plan),
        words_(divide_up(plan.slots, 64)),
        chains_(lesser(plan.slots, plan.places.size)),
        next_(plan.places.size) {}

  // Returns the number of chains. A bitmap of the slots that are named repeatedly numbers their
  // chains, with no sort and no hash table.
  int64_t link(int64_t row) {
    const Integers index = plan_.index.of_row(row);
    const int64_t places = plan_.places.size, slots = plan_.slots;
    std::ranges::fill(words_, Word{});
    int64_t count = 0;
    // The index is read only once, since another thread may change it. `next_` holds the copy.
    for (int64_t place = 0; place < places; ++place) {
      const uint64_t slot = next_[place] = index[place];
      if (!is_slot(slot, slots)) continue;
      Word& word = words_[slot / 64];
      const uint64_t bit = uint64_t{1} << slot % 64;
      count += (word.named & bit) == 0;
      word.repeated |= word.named & bit;
      word.named |= bit;
    }
    int64_t numbered = 0, first_slot = 0;
    for (Word& word : words_) {
      word.chains_before = numbered;
      for (uint64_t bits = word.repeated; bits != 0; bits &= bits - 1) {
        chains_[numbered++] = {first_slot + std::countr_zero(bits), -1};
      }
      first_slot += 64;
    }
    for (int64_t place = places - 1, single = count; place >= 0; --place) {
      const int64_t slot = std::exchange(next_[place], -1);
      if (!is_slot(slot, slots)) continue;
      const Word word = words_[slot / 64];
      const uint64_t bit = uint64_t{1} << slot % 64;
      if ((word.repeated & bit) == 0) {
        chains_[--single] = {slot, place};
        continue;
      }
      Chain& chain = chains_[word.chains_before + std::popcount(word.repeated & (bit - 1))];
      next_[place] = std::exchange(chain.first, place);
    }
    return count;
  }

  void sum(int64_t row, ElementType type) {
    const int64_t count = link(row), width = width_of(type);
    if (count == 0) return;
    const int64_t line_bytes = plan_.slots * plan_.elements.size * width;
    const auto sum_plane = [&](int64_t plane, int64_t first, int64_t end) {
      loops<SumLoops>().sum_chains(
          plan_.sums + (row * plan_.planes.size + plane) * line_bytes,
          plan_.terms + row * plan_.rows.stride + plane * plan_.planes.stride, plan_,
          &chains_[first], end - first, next_.data(), type);
    };
    parallel_ranges(
        plan_.planes.size * count, place_cost(plan_, width) * plan_.places.size / count,
        [&](int64_t begin, int64_t end) { for_each_line(count, begin, end, sum_plane); });
  }

 private:
  // Describes 64 slots.
  struct Word {
    union {
      uint64_t named;
      int64_t chains_before;  // once all places have been counted
    };
    uint64_t repeated;
  };

  const SlotSumPlan& plan_;
  std::vector<Word> words_;
  std::vector<Chain> chains_;
  std::vector<int64_t> next_;
};

void sum_by_chains(const SlotSumPlan& plan, ElementType type) {
  const auto sum_rows = [&](int64_t begin, int64_t end) {
    RowChains chains(plan);
    for (int64_t row = begin; row < end; ++row) chains.sum(row, type);
  };
  if (plan.rows.size < kFewestRowsToSplit) return sum_rows(0, plan.rows.size);
  parallel_ranges(plan.rows.size,
                  plan.planes.size * plan.places.size * place_cost(plan, width_of(type)), sum_rows);
}

}  // namespace

bool add_to_slots(const SlotSumPlan& plan) {
  const int64_t slot_bytes = plan.elements.size * (plan.is_double ? sizeof(double) : sizeof(float));
  std::atomic<bool> has_clash = false;
  parallel_ranges(count_lines(plan) * plan.places.size, slot_bytes,
                  [&](int64_t begin, int64_t end) {
                    if (add_listed(plan, slot_bytes, begin, end)) has_clash = true;
                  });
  return has_clash;
}

void sum_slots(const SlotSumPlan& plan) {
  const ElementType type = plan.is_double ? ElementType::kDouble : ElementType::kFloat;
  const int64_t width = width_of(type), line_bytes = plan.slots * plan.elements.size * width;
  if (plan.elements.size >= kLeastListedElements && plan.elements.stride == width) {
    return void(add_to_slots(plan));
  }
  parallel_ranges(count_lines(plan), plan.places.size * place_cost(plan, width),
                  [&](int64_t begin, int64_t end) {
                    loops<SumLoops>().add_elements(plan.sums + begin * line_bytes, plan, begin, end,
                                                   type);
                  });
}

void sum_narrow_slots(const SlotSumPlan& plan, ElementType type, AllocateScratch allocate_scratch) {
  const int64_t most_sums = kSumsPerChainedPlace * plan.places.size + kSumsPerChainedLine;
  const bool suits_buffers =
      plan.elements.size < kNarrowGroup && plan.slots * plan.elements.size <= most_sums;
  suits_buffers ? sum_in_buffers(plan, type, allocate_scratch) : sum_by_chains(plan, type);
}

}  // namespace ext::cpu
