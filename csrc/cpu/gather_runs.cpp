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
// index is read, or listed a batch at a time so that they can be prefetched. See LineLoop.
//
// Each thread gets a chunk of the places. In a scatter the last write to a slot must win, so
// threads that split a line divide its slots instead: see owned_slots.h.
#include "cpu/gather_runs.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "cpu/copy/segments.h"
#include "cpu/gather.h"
#include "cpu/gather_pattern.h"
#include "cpu/owned_slots.h"

namespace ext::cpu {
namespace {

// From this many bytes per run, the segment copy's work per place is negligible, and its memcpy is
// the fastest copy. On AMD's cores our vector loop is still faster, provided that there are
// kFewestLongRuns runs to divide evenly among the threads.
constexpr int64_t kLongRun = 32 << 10, kFewestLongRuns = 16;

// Runs above this many bytes get no software prefetch, because the hardware's is good enough.
constexpr int64_t kLongestPrefetchedRun = 16 << 10;

// If a place holds this many runs that are shorter than a cache line, the segment copy is faster:
// its BoxCopy has vector loops for them.
constexpr int64_t kLeastRunsForBoxCopy = 16;

// The most entries in a list of offsets. The list must fit in L1 beside the data.
constexpr int64_t kMostListed = 512;

// A shorter list is extended over more planes, up to this length, to amortize the loop around it.
constexpr int64_t kLeastReusedList = 64;

// Above this many bytes per run, computing an offset costs little beside the copy, so reusing
// offsets across planes gains nothing.
constexpr int64_t kLongestRunForReuse = 1024;

// Where neighbouring planes lie in the same cache lines, only this many places are listed at a
// time, so that their cache lines stay in L1 from one plane to the next.
constexpr int64_t kPlacesAcrossPlanes = 32;

// A copy that touches this much of the array is cold: its data does not fit in the caches.
// Prefetching only slows a smaller copy down.
constexpr int64_t kColdBytes = 3 << 20;

// How many places ahead short runs are prefetched: enough to keep a core's memory queue full.
constexpr int64_t kPlacesAhead = 48;

// Writing a run that is shorter than a cache line takes less time than finding which thread owns
// its slot. So one thread scatters a whole line, unless the slots span this many bytes, in which
// case each write stalls on memory and more threads help.
constexpr int64_t kLeastSpanToSplit = 32 << 20;

// The overhead of one place, expressed as the bytes that could be copied in the same time.
constexpr int64_t kPlaceCost = 16;

enum class LineLoop {
  kReused,  // computes a line's offsets once, and applies them to every plane
  kDirect,  // copies a run of 1, 2, 4, 8 or 16 bytes as soon as its index is read
  kListed,  // collects offsets from successive lines in a list, and uses each once
};

struct RunChoice {
  LineLoop loop;
  int64_t capacity;   // of the list
  bool is_cold;       // see kColdBytes
  bool splits_lines;  // whether several threads may work on one line
};

// Selects the stride of an Axis that applies to the grid. With `!gathers` it selects the array's.
constexpr int64_t Axis::* grid_side(bool gathers) {
  return gathers ? &Axis::dst_stride : &Axis::src_stride;
}

int64_t count_lines(const GatherPlan& plan, const Box& item) {
  int64_t lines = plan.copy.rows.size;
  for (int d = 0; d < item.rank; ++d) lines *= item.axes[d].size;
  return lines;
}

RunChoice choose_line_loop(const GatherPlan& plan, const Box& item, int64_t lines) {
  const bool gathers = plan.copy.to_grid;
  const Extent places = plan.copy.places, slots = plan.map.slots;
  const int64_t run = item.run, span = slots.size * slots.stride;
  const double touched =
      lesser<double>(span, 1.0 * places.size * std::max<int64_t>(run, kCacheLine));
  RunChoice choice{LineLoop::kListed, kMostListed, lines * touched >= kColdBytes,
                   gathers || run >= kCacheLine || span >= kLeastSpanToSplit};
  if (run > kCacheLine && (choice.is_cold || run > kLongestRunForReuse)) return choice;

  const bool is_word = run <= kLaneBytes && std::has_single_bit<uint64_t>(run);
  if (item.rank > 0) {
    const Axis planes = item.axes[item.rank - 1];
    if (planes.*grid_side(gathers) < places.stride || planes.*grid_side(!gathers) < slots.stride) {
      choice.capacity = kPlacesAcrossPlanes;
      choice.loop = LineLoop::kReused;
      return choice;
    }
    // With reused offsets, a plane can only be prefetched as a whole, which does not pay if the
    // plane is long or few of its slots are used.
    const bool needs_prefetches = choice.is_cold && places.size > 2 * kPlacesAhead &&
                                  span > lesser(places.size * kCacheLine, kMostPatternSpan);
    const int64_t most_places = gathers && run <= 8 && is_word ? kMostPatternPlaces : kMostListed;
    if (places.size <= most_places && !needs_prefetches) {
      choice.loop = LineLoop::kReused;
      return choice;
    }
  }
  if (is_word) choice.loop = LineLoop::kDirect;
  if (choice.is_cold) choice.capacity = kPlacesAhead;
  return choice;
}

// The byte offsets of a line's start from the plan's pointers. Also the step between two lines.
struct Line {
  int64_t grid, array, index;

  void advance(const Line& step, int64_t count = 1) {
    grid += count * step.grid;
    array += count * step.array;
    index += count * step.index;
  }
};

// LineLoop::kDirect, for `count` places of `lines` lines. False means that a gather met a bad
// index.
template <class Index, int kRun, bool kGathers>
bool move_words(const GatherPlan& plan, Line line, Line step, int64_t lines, int64_t count,
                bool prefetches) {
  // Copied to the stack, or each store through char* would force a reload.
  const Extent slots = plan.map.slots;
  const int64_t place_stride = plan.copy.places.stride;
  const Integers indices = plan.map.index.first_row;
  char* const first_grid = plan.copy.grid();
  char* const first_array = plan.map.array;
  const int64_t with_prefetch = prefetches ? std::max<int64_t>(count - kPlacesAhead, 0) : 0;
  bool valid = true;
  for (; lines > 0; --lines, line.advance(step)) {
    char* grid = first_grid + line.grid;
    char* const array = first_array + line.array;
    const char* index = indices.data + line.index;
    const auto move_next = [&]() EXT_INLINED {
      const int64_t slot = load_element<Index>(index);
      if (is_slot(slot, slots.size)) [[likely]] {
        char* const in_array = array + slot * slots.stride;
        std::memcpy(kGathers ? grid : in_array, kGathers ? in_array : grid, kRun);
      } else if constexpr (kGathers) {
        std::memset(grid, 0, kRun);
        valid = false;
      }
      grid += place_stride;
      index += indices.stride;
    };
    for (int64_t left = with_prefetch; left > 0; --left) {
      // That index is not checked yet, so the arithmetic is unsigned. A prefetch never faults.
      const uint64_t later = load_element<Index>(index + kPlacesAhead * indices.stride);
      __builtin_prefetch(
          reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(array) + later * slots.stride));
      move_next();
    }
#pragma GCC unroll 2
    for (int64_t left = count - with_prefetch; left > 0; --left) move_next();
  }
  return valid;
}

template <class Index, bool kGathers, int kRun = kLaneBytes>
auto find_word_loop(int64_t run) {
  if constexpr (kRun > 1) {
    if (run < kRun) return find_word_loop<Index, kGathers, kRun / 2>(run);
  }
  return move_words<Index, kRun, kGathers>;
}

// Copies one thread's chunk of the places.
template <class Index, bool kGathers>
class RunCopier {
 public:
  RunCopier(const GatherPlan& plan, const Box& item, RunChoice choice)
      : plan_(plan),
        item_(item),
        choice_(choice),
        places_(plan.copy.places),
        row_step_{plan.copy.rows.stride, plan.map.row_stride, plan.map.index.row_stride},
        step_(item.rank > 0 ? step_along(item.axes[item.rank - 1]) : row_step_) {}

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
      if (kGathers && is_whole) copy_by_pattern(line, lines);
      if (lines == 0) return;
      list_offsets(line, first, end, lines);
      flush_list(lines);
    } else if (choice_.loop == LineLoop::kDirect && (kGathers || is_whole)) {
      line.advance({places_.stride, 0, plan_.map.index.first_row.stride}, first);
      const auto move = find_word_loop<Index, kGathers>(item_.run);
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
                                              item_.run,
                                              choice_.is_cold});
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
      std::memset(plan_.copy.grid() + grid + plane * step_.grid, 0, item_.run);
    }
  }

  // Copies the listed runs in each of `planes` planes, and empties the list.
  void flush_list(int64_t planes) {
    const int64_t count = std::exchange(listed_, 0), run = item_.run;
    if (count == 0) return;
    char* const dst = kGathers ? plan_.copy.grid() : plan_.map.array;
    const char* const src = kGathers ? plan_.map.array : plan_.copy.grid();
    if (run > kCacheLine && choice_.loop == LineLoop::kListed) {
      // Consecutive slots, such as a prompt's tokens in a KV cache, are prefetched by the hardware.
      // One pair from the middle of the list serves as a sample.
      const RunOffsets middle = list_[count / 2], before = list_[count / 2 - (count > 1)];
      const bool are_adjacent = middle.dst - before.dst == run && middle.src - before.src == run;
      const bool prefetches = choice_.is_cold && !are_adjacent && run <= kLongestPrefetchedRun;
      return loops<GatherLoops>().copy_lines(dst, src, list_, count, run, prefetches);
    }
    if (choice_.is_cold && choice_.loop != LineLoop::kReused) {
      for (int64_t i = 0; i < count; ++i) {
        const char* const slot = kGathers ? src + list_[i].src : dst + list_[i].dst;
        __builtin_prefetch(slot);
        __builtin_prefetch(slot + run - 1);
      }
    }
    // Extends a short list over more planes, while adding the entries costs less than the loop
    // iterations that they save.
    const RunOffsets step = dst_and_src(step_.grid, step_.array);
    int64_t turns = 1;
    for (; turns * count < kLeastReusedList && turns * turns * count < planes; ++turns) {
      for (int64_t i = 0; i < count; ++i) {
        list_[turns * count + i] = {list_[i].dst + turns * step.dst,
                                    list_[i].src + turns * step.src};
      }
    }
    loops<CopyLoops>().copy_listed(dst, src, {count * planes, turns * step.dst, turns * step.src},
                                   list_, turns * count, run);
  }

  const GatherPlan& plan_;
  const Box& item_;
  const RunChoice choice_;
  const Extent places_;
  const Line row_step_, step_;  // `step_` leads to the next plane, or else to the next row
  bool valid_ = true;
  int64_t listed_ = 0;
  RunOffsets list_[kMostListed];
};

template <class Index, bool kGathers>
bool copy_with(const GatherPlan& plan, const Box& item) {
  const int64_t lines = count_lines(plan, item);
  const RunChoice choice = choose_line_loop(plan, item, lines);
  std::atomic<bool> valid = true;
  const auto copy_places = [&](int64_t begin, int64_t end) {
    if (!RunCopier<Index, kGathers>(plan, item, choice).copy(begin, end)) valid = false;
  };
  const int64_t places = lines * plan.copy.places.size;
  if (lines == 1 && !choice.splits_lines) {
    copy_places(0, places);
  } else {
    parallel_ranges(places, item.run + kPlaceCost, copy_places);
  }
  return valid;
}

}  // namespace

bool suits_run_loops(const GatherPlan& plan, const Box& item) {
  const int64_t runs = count_lines(plan, item) * plan.copy.places.size;
  if (is_non_temporal_segment(item.run, runs * item.run)) return false;
  if (item.run >= kLongRun) return this_processor().is_amd && runs >= kFewestLongRuns;
  if (item.run >= kCacheLine) return true;
  const bool gathers = plan.copy.to_grid;
  // Counts the runs that lie close together, within one place and one slot. Those are best copied
  // together, and not plane by plane.
  int64_t runs_together = 1;
  for (int d = 0; d < item.rank; ++d) {
    const Axis axis = item.axes[d];
    if (axis.*grid_side(gathers) < plan.copy.places.stride &&
        (axis.*grid_side(!gathers) < plan.map.slots.stride ||
         plan.copy.places.size < kPlacesAcrossPlanes)) {
      runs_together *= axis.size;
    }
  }
  return runs_together < kLeastRunsForBoxCopy;
}

bool copy_by_runs(const GatherPlan& plan, const Box& item) {
  const bool gathers = plan.copy.to_grid;
  const auto narrow = gathers ? copy_with<int32_t, true> : copy_with<int32_t, false>;
  const auto wide = gathers ? copy_with<int64_t, true> : copy_with<int64_t, false>;
  return (plan.map.index.first_row.is_int32 ? narrow : wide)(plan, item);
}

}  // namespace ext::cpu
