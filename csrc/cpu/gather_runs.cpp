// array_gather and array_scatter, with the per-index work of the general segment copy taken out.
//
// The grid is the gather's result, or the scatter's values, and it has one place for each entry of
// the index. The elements at a place are split into a run of adjacent bytes and the loops around
// that run. Each step of those loops is called a plane. A line is all places of one row of the
// index, in one plane.
//
// For example, gather slots [2, 0] along dim 1 of a contiguous float32 array of shape (P, 4, 3).
// The run is 12 bytes, and there are P lines of two places. The first line has these offsets:
//
//     place 0   array + 24 -> grid + 0
//     place 1   array + 0  -> grid + 12
//
// Every further plane uses the same list of offsets, 48 bytes further into the array and 24 further
// into the grid, so the index is read only once. Where reuse does not pay, runs are copied as the
// index is read, or listed a batch at a time. gather_strategy.h chooses.
//
// Starting on a line costs as much as copying a hundred short runs. So where the innermost loops
// are short, a longer one outside them supplies the planes. The short loops are then *folded*: each
// list of offsets is applied once for each of their steps.
//
// Each thread gets a chunk of the places. In a scatter the last write to a slot must win, so
// threads that split a line divide its slots instead: see owned_slots.h.
#include "cpu/gather_runs.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>
#include <utility>

#include "cpu/copy/segments.h"
#include "cpu/gather.h"
#include "cpu/gather_pattern.h"
#include "cpu/gather_strategy.h"
#include "cpu/owned_slots.h"

namespace ext::cpu {
namespace {

// Runs above this many bytes get no software prefetch, because the hardware's is good enough.
constexpr int64_t kLongestPrefetchedRun = 16 << 10;

// A shorter list is extended over more planes, up to this length, to amortize the loop around it.
constexpr int64_t kLeastReusedList = 64;

// An index that advances by no more than this many bytes for each place is followed by the
// hardware's prefetcher.
constexpr int64_t kLongestSequentialStep = 32;

// The overhead of one place, expressed as the bytes that could be copied in the same time.
constexpr int64_t kPlaceCost = 16;

// The byte offsets of a line's start from the plan's pointers. Also the step between two lines.
struct Line {
  int64_t grid, array, index;

  void advance(const Line& step, int64_t count = 1) {
    grid += count * step.grid;
    array += count * step.array;
    index += count * step.index;
  }
};

// Copies a group of adjacent places, or none of them if one has a bad index.
template <class Index, int kRun, bool kGathers>
EXT_INLINED inline bool move_group(char* grid, char* array, const char* index, int64_t slots) {
  int64_t named[kPlacesInGroup];
#pragma GCC unroll 8
  for (int i = 0; i < kPlacesInGroup; ++i) {
    named[i] = load_element<Index>(index + i * sizeof(Index));
    if (!is_slot(named[i], slots)) [[unlikely]]
      return false;
  }
#pragma GCC unroll 8
  for (int i = 0; i < kPlacesInGroup; ++i) {
    char *const in_grid = grid + i * kRun, *const in_array = array + named[i] * kRun;
    std::memcpy(kGathers ? in_grid : in_array, kGathers ? in_array : in_grid, kRun);
  }
  return true;
}

// LineLoop::kDirect, for `count` places of `lines` lines. False means that a gather met a bad
// index. kDense says that the slots, the places and the index are all adjacent. With those strides
// known, a place takes about half as many instructions.
template <class Index, int kRun, bool kGathers, bool kDense>
bool move_words(const GatherPlan& plan, Line line, Line step, int64_t lines, int64_t count,
                bool prefetches) {
  // Copied to the stack, or each store through char* would force a reload.
  const Extent slots{plan.map.slots.size, kDense ? kRun : plan.map.slots.stride};
  const char* const first_index = plan.map.index.first_row.data;
  char* const first_grid = plan.copy.grid();
  char* const first_array = plan.map.array;
  // Lines of one place are copied as the places of a single line.
  Line next = count == 1 ? step : Line{plan.copy.places.stride, 0, plan.map.index.first_row.stride};
  if constexpr (kDense) next = {kRun, 0, sizeof(Index)};
  if (count == 1) std::swap(count, lines);
  prefetches &= count > kPlacesAhead;
  bool valid = true;
  for (; lines > 0; --lines, line.advance(step)) {
    char* grid = first_grid + line.grid;
    char* array = first_array + line.array;
    const char* index = first_index + line.index;
    // The offset from `array` of the slot that is `places` further on. That index is not checked
    // yet, so the arithmetic is unsigned.
    const auto offset_after = [&](int64_t places) EXT_INLINED {
      const uint64_t slot = load_element<Index>(index + places * next.index);
      return slot * slots.stride + places * next.array;
    };
    const auto move_next = [&]() EXT_INLINED {
      const int64_t slot = load_element<Index>(index);
      if (is_slot(slot, slots.size)) [[likely]] {
        char* const in_array = array + slot * slots.stride;
        std::memcpy(kGathers ? grid : in_array, kGathers ? in_array : grid, kRun);
      } else if constexpr (kGathers) {
        std::memset(grid, 0, kRun);
        valid = false;
      }
      grid += next.grid;
      array += next.array;
      index += next.index;
    };
    int64_t left = count;
    // One pair of places serves as a sample of whether the slots are in sequence.
    if (prefetches &&
        offset_after(kPlacesAhead) - offset_after(0) - 1 >= kPlacesAhead * kLongestSequentialStep) {
      for (; left > kPlacesAhead; --left) {
        // A prefetch never faults.
        __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(array) +
                                                   offset_after(kPlacesAhead)));
        move_next();
      }
    }
    for (; kDense && left >= kPlacesInGroup; left -= kPlacesInGroup) {
      if (!move_group<Index, kRun, kGathers>(grid, array, index, slots.size)) break;
      grid += kPlacesInGroup * kRun;
      index += kPlacesInGroup * sizeof(Index);
    }
#pragma GCC unroll 2
    for (; left > 0; --left) move_next();
  }
  return valid;
}

template <class Index, bool kGathers, int kRun = kLaneBytes>
auto find_word_loop(int64_t run, bool is_dense) {
  if constexpr (kRun > 1) {
    if (run < kRun) return find_word_loop<Index, kGathers, kRun / 2>(run, is_dense);
  }
  return is_dense ? move_words<Index, kRun, kGathers, true>
                  : move_words<Index, kRun, kGathers, false>;
}

// Copies one thread's chunk of the places.
template <class Index, bool kGathers>
class RunCopier {
 public:
  RunCopier(const GatherPlan& plan, const ItemLoops& nest, RunChoice choice)
      : plan_(plan),
        item_(nest.outer),
        folded_(nest.folded),
        choice_(choice),
        places_(plan.copy.places),
        row_step_{plan.copy.rows.stride, plan.map.row_stride, plan.map.index.row_stride},
        step_(item_.rank > 0 ? step_along(item_.axes[item_.rank - 1]) : row_step_) {}

  // Copies places [begin, end), which are numbered consecutively through all lines. Returns false
  // if a gather met a bad index.
  bool copy(int64_t begin, int64_t end) {
    const int64_t places = places_.size;
    const int64_t evenly_spaced =
        item_.rank > 0 ? item_.axes[item_.rank - 1].size : plan_.copy.rows.size;
    int64_t number = begin / places;
    if (const int64_t first = begin - number * places; first > 0) {
      copy_partial_line(locate(number), first, lesser(places, end - number * places));
      ++number;
    }
    for (const int64_t whole_end = end / places; number < whole_end;) {
      const int64_t lines = lesser(evenly_spaced - number % evenly_spaced, whole_end - number);
      copy_lines(locate(number), lines, 0, places);
      number += lines;
    }
    if (number * places < end) copy_partial_line(locate(number), 0, end - number * places);
    flush_list(1);
    return valid_;
  }

 private:
  static Line step_along(const Axis& axis) {
    return {axis.*grid_side(kGathers), axis.*grid_side(!kGathers), 0};
  }

  static RunOffsets dst_and_src(int64_t grid, int64_t array) {
    return kGathers ? RunOffsets{grid, array} : RunOffsets{array, grid};
  }

  Line locate(int64_t number) const {
    Line line{};
    for (int d = item_.rank - 1; d >= 0; number /= item_.axes[d--].size) {
      line.advance(step_along(item_.axes[d]), number % item_.axes[d].size);
    }
    line.advance(row_step_, number);
    return line;
  }

  // If lines may not be split, the thread that has a line's first place copies all of that line.
  void copy_partial_line(const Line& line, int64_t first, int64_t end) {
    if (!choice_.splits_lines && first > 0) return;
    copy_lines(line, 1, first, choice_.splits_lines ? end : places_.size);
  }

  // Copies places [first, end) of evenly spaced lines. A scatter instead visits all places, and
  // writes the corresponding fraction of the slots.
  void copy_lines(Line line, int64_t lines, int64_t first, int64_t end) {
    const bool is_whole = end - first == places_.size;
    if (choice_.loop == LineLoop::kReused) {
      if (kGathers && is_whole && folded_.rank == 0) copy_by_pattern(line, lines);
      if (lines == 0) return;
      list_offsets(line, first, end, lines);
      flush_list(lines);
    } else if (choice_.loop == LineLoop::kDirect && (kGathers || is_whole)) {
      line.advance({places_.stride, 0, plan_.map.index.first_row.stride}, first);
      const bool is_dense = end - first > 1 && places_.stride == item_.run &&
                            plan_.map.slots.stride == item_.run &&
                            plan_.map.index.first_row.stride == sizeof(Index);
      const auto move = find_word_loop<Index, kGathers>(item_.run, is_dense);
      valid_ &= move(plan_, line, step_, lines, end - first, choice_.is_cold);
    } else {
      for (; lines > 0; --lines, line.advance(step_)) list_offsets(line, first, end, 1);
    }
  }

  // Tries gather_by_pattern, and updates `line` and `lines` to the lines that remain to be copied.
  void copy_by_pattern(Line& line, int64_t& lines) const {
    if (places_.stride != item_.run && places_.size > 1) return;
    if (step_.grid != places_.size * item_.run) return;
    const int64_t copied = gather_by_pattern({plan_.copy.grid() + line.grid,
                                              plan_.map.array + line.array,
                                              {lines, step_.grid, step_.array},
                                              index_of(line),
                                              places_.size,
                                              plan_.map.slots,
                                              item_.run});
    line.advance(step_, copied);
    lines -= copied;
  }

  Integers index_of(const Line& line) const {
    Integers index = plan_.map.index.first_row;
    index.data += line.index;
    return index;
  }

  // Appends a line's offsets to the list. A full list is flushed to `planes` planes.
  EXT_INLINED void list_offsets(const Line& line, int64_t first, int64_t end, int64_t planes) {
    const OwnedSlots own_slots(kGathers ? 0 : first, kGathers ? places_.size : end, places_.size);
    if (!kGathers) first = 0, end = places_.size;
    const Integers index = index_of(line);
    const Extent slots = plan_.map.slots;
    const int64_t place_stride = places_.stride, array = line.array;
    while (first < end) {
      if (listed_ == choice_.capacity) flush_list(planes);
      int64_t listed = listed_, grid = line.grid + first * place_stride;
      for (const int64_t stop = lesser(end, first + choice_.capacity - listed); first < stop;
           ++first, grid += place_stride) {
        const int64_t slot = load_element<Index>(index.data + first * index.stride);
        if (is_slot(slot, slots.size)) [[likely]] {
          list_[listed] = dst_and_src(grid, array + slot * slots.stride);
          // Keeps the entry only if this thread owns the slot. A branch would be unpredictable.
          listed += kGathers || own_slots.holds(slot * slots.stride);
        } else if constexpr (kGathers) {
          zero_place(grid, planes);
        }
      }
      listed_ = listed;
    }
  }

  [[gnu::noinline]] void zero_place(int64_t grid, int64_t planes) {
    valid_ = false;
    for (int64_t plane = 0; plane < planes; ++plane) {
      folded_.for_each(plan_.copy.grid() + grid + plane * step_.grid, plan_.map.array,
                       [&](char* dst, const char*) { std::memset(dst, 0, item_.run); });
    }
  }

  // Copies the listed runs in each of `planes` planes, and empties the list.
  void flush_list(int64_t planes) {
    const int64_t count = std::exchange(listed_, 0), run = item_.run;
    if (count == 0) return;
    char* const dst = kGathers ? plan_.copy.grid() : plan_.map.array;
    const char* const src = kGathers ? plan_.map.array : plan_.copy.grid();
    if (choice_.is_cold && kCacheLine < run && run <= kLongestPrefetchedRun) {
      // Consecutive slots, such as a prompt's tokens in a KV cache, are prefetched by the hardware.
      // One pair from the middle of the list serves as a sample.
      const RunOffsets middle = list_[count / 2], before = list_[count / 2 - (count > 1)];
      const bool are_adjacent = middle.dst - before.dst == run && middle.src - before.src == run;
      if (!are_adjacent) return loops<GatherLoops>().stream_lines(dst, src, list_, count, run);
    }
    const RunOffsets step = dst_and_src(step_.grid, step_.array);
    if (suits_columns(count, {planes, step.dst, step.src}, run)) {
      return copy_columns(dst, src, count, {planes, step.dst, step.src});
    }
    // Extends a short list over more planes, while adding the entries costs less than the loop
    // iterations that they save.
    const int64_t uses = planes * count_steps(folded_);
    int64_t turns = 1;
    for (; turns < planes && turns * count < kLeastReusedList && turns * turns * count < uses;
         ++turns) {
      for (int64_t i = 0; i < count; ++i) {
        list_[turns * count + i] = {list_[i].dst + turns * step.dst,
                                    list_[i].src + turns * step.src};
      }
    }
    const int64_t pass =
        folded_.rank == 0 ? planes : std::max<int64_t>(kRunsPerFoldedPass / count, 1);
    for (int64_t plane = 0; plane < planes; plane += pass) {
      const Axis runs{count * lesser(pass, planes - plane), turns * step.dst, turns * step.src};
      folded_.for_each(dst + plane * step.dst, src + plane * step.src,
                       [&](char* to, const char* from) {
                         loops<CopyLoops>().copy_listed(to, from, runs, list_, turns * count, run);
                       });
    }
  }

  // Copies each listed place through a stretch of planes, in a plain loop that loads no offsets.
  void copy_columns(char* dst, const char* src, int64_t count, Axis planes) const {
    for (int64_t plane = 0; plane < planes.size; plane += kMostPlanesInColumn) {
      const Axis column{lesser(kMostPlanesInColumn, planes.size - plane), planes.dst_stride,
                        planes.src_stride};
      const auto copy_all = [&](char* to, const char* from) {
        for (const RunOffsets& each : std::span(list_, count)) {
          loops<CopyLoops>().copy_runs(to + each.dst, from + each.src, {1, 0, 0}, column,
                                       item_.run);
        }
      };
      folded_.for_each(dst + plane * planes.dst_stride, src + plane * planes.src_stride, copy_all);
    }
  }

  const GatherPlan& plan_;
  const Box &item_, &folded_;
  const RunChoice choice_;
  const Extent places_;
  const Line row_step_, step_;  // `step_` leads to the next plane, or else to the next row
  bool valid_ = true;
  int64_t listed_ = 0;
  RunOffsets list_[kMostListed];
};

template <class Index, bool kGathers>
bool copy_with(const GatherPlan& plan, const Box& item) {
  ItemLoops nest;
  fold_short_loops(plan, item, nest);
  const RunChoice choice = choose_line_loop(plan, item, nest);
  std::atomic<bool> valid = true;
  const auto copy_places = [&](int64_t begin, int64_t end) {
    if (!RunCopier<Index, kGathers>(plan, nest, choice).copy(begin, end)) valid = false;
  };
  const int64_t lines = plan.copy.rows.size * count_steps(nest.outer);
  const int64_t places = lines * plan.copy.places.size;
  if (lines == 1 && !choice.splits_lines) {
    copy_places(0, places);
  } else {
    parallel_ranges(places, count_steps(nest.folded) * (item.run + kPlaceCost), copy_places);
  }
  return valid;
}

}  // namespace

bool copy_by_runs(const GatherPlan& plan, const Box& item) {
  const bool gathers = plan.copy.to_grid;
  const auto narrow = gathers ? copy_with<int32_t, true> : copy_with<int32_t, false>;
  const auto wide = gathers ? copy_with<int64_t, true> : copy_with<int64_t, false>;
  return (plan.map.index.first_row.is_int32 ? narrow : wide)(plan, item);
}

}  // namespace ext::cpu
