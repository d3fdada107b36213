// Every axis of the item counts as planes here, so a line is one run for each place of a row.
#include "cpu/gather_runs.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "cpu/copy/segments.h"
#include "cpu/gather.h"
#include "cpu/gather_pattern.h"
#include "cpu/gather_share.h"

namespace ext::cpu {
namespace {

// From here on a run hides the segment copy's work for a place, and its memcpy is the quickest
// copy. On AMD's cores a vector loop stays ahead, if threads have enough runs to share out evenly.
constexpr int64_t kLongRun = 32 << 10, kFewestLongRuns = 16;

// The hardware prefetches a longer run well enough.
constexpr int64_t kLongestPrefetchedRun = 16 << 10;

// An item with this many runs under a cache line repays a BoxCopy, which has vector loops for them.
constexpr int64_t kLeastRunsForBoxCopy = 16;

// The longest list: it shares L1 with the data.
constexpr int64_t kMostListed = 512;

// A shorter list is repeated up to this length, which hides the loop around it.
constexpr int64_t kLeastSwept = 64;

// A longer run hides the listing of its place, so a sweep saves nothing.
constexpr int64_t kLongestSweptRun = 1024;

// Where planes share cache lines, a sweep has this many places, so that their lines stay in L1.
constexpr int64_t kPlacesAcrossPlanes = 32;

// A copy that touches this much of the array outgrows the caches. Before that, prefetches only
// cost.
constexpr int64_t kColdBytes = 3 << 20;

// How many runs under a cache line are prefetched ahead: enough to keep a core's memory queue full.
constexpr int64_t kPlacesAhead = 48;

// Runs under a cache line are written faster than a thread can tell whose they are. So one thread
// scatters a whole line, unless its slots span this much and each write waits for memory.
constexpr int64_t kLeastSpanToShare = 32 << 20;

// What a place costs besides its run, in bytes that could be copied in that time.
constexpr int64_t kPlaceCost = 16;

enum class LineLoop {
  kSwept,   // the index becomes a pattern or a list of offsets, which serves plane after plane
  kDirect,  // a run of one word is moved as its index is read
  kListed,  // a list is filled from line after line, and run once
};

struct RunChoice {
  LineLoop loop;
  int64_t capacity;  // of the list
  bool is_cold;
  bool shares_lines;  // whether several threads may work on one line
};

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
                   gathers || run >= kCacheLine || span >= kLeastSpanToShare};
  if (run > kCacheLine && (choice.is_cold || run > kLongestSweptRun)) return choice;

  const bool is_word = run <= kLaneBytes && std::has_single_bit<uint64_t>(run);
  if (item.rank > 0) {
    const Axis planes = item.axes[item.rank - 1];
    if (planes.*grid_side(gathers) < places.stride || planes.*grid_side(!gathers) < slots.stride) {
      choice.capacity = kPlacesAcrossPlanes;
      choice.loop = LineLoop::kSwept;
      return choice;
    }
    // A sweep cannot prefetch from a line that is sparse or long.
    const bool needs_prefetches = choice.is_cold && places.size > 2 * kPlacesAhead &&
                                  span > lesser(places.size * kCacheLine, kMostPatternSpan);
    const int64_t most_places = gathers && run <= 8 && is_word ? kMostPatternPlaces : kMostListed;
    if (places.size <= most_places && !needs_prefetches) {
      choice.loop = LineLoop::kSwept;
      return choice;
    }
  }
  if (is_word) choice.loop = LineLoop::kDirect;
  if (choice.is_cold) choice.capacity = kPlacesAhead;
  return choice;
}

// Where a line starts, as offsets from the plan's pointers; or the step from a line to the next.
struct Line {
  int64_t grid, array, index;

  void advance(const Line& step, int64_t count = 1) {
    grid += count * step.grid;
    array += count * step.array;
    index += count * step.index;
  }
};

// The direct loop, over `count` places of `lines` lines. Returns false if a gather met a bad index.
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
      // Unsigned, since that index is not checked yet. A prefetch never faults.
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

// One thread's copier.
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

  // Places are numbered through all lines. Returns false if a gather met a bad index.
  bool copy(int64_t begin, int64_t end) {
    const int64_t places = places_.size;
    const int64_t evenly_spaced =
        item_.rank > 0 ? item_.axes[item_.rank - 1].size : plan_.copy.rows.size;
    int64_t number = begin / places;
    if (const int64_t first = begin - number * places; first > 0) {
      copy_part(locate(number), first, lesser(places, end - number * places));
      ++number;
    }
    for (const int64_t whole_end = end / places; number < whole_end;) {
      const int64_t lines = lesser(evenly_spaced - number % evenly_spaced, whole_end - number);
      copy_lines(locate(number), lines, 0, places);
      number += lines;
    }
    if (number * places < end) copy_part(locate(number), 0, end - number * places);
    run_list(1);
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

  void copy_part(const Line& line, int64_t first, int64_t end) {
    if (!choice_.shares_lines && first > 0) return;
    copy_lines(line, 1, first, choice_.shares_lines ? end : places_.size);
  }

  // Copies places [first, end) of evenly spaced lines or, in a scatter, that share of their slots.
  void copy_lines(Line line, int64_t lines, int64_t first, int64_t end) {
    const bool is_whole = end - first == places_.size;
    if (choice_.loop == LineLoop::kSwept) {
      if (kGathers && is_whole) copy_by_pattern(line, lines);
      if (lines == 0) return;
      list(line, first, end, lines);
      run_list(lines);
    } else if (choice_.loop == LineLoop::kDirect && (kGathers || is_whole)) {
      line.advance({places_.stride, 0, plan_.map.index.first_row.stride}, first);
      const auto move = find_word_loop<Index, kGathers>(item_.run);
      valid_ &= move(plan_, line, step_, lines, end - first, choice_.is_cold);
    } else {
      for (; lines > 0; --lines, line.advance(step_)) list(line, first, end, 1);
    }
  }

  // Leaves in its arguments the lines that it did not copy.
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

  // Adds a line to the list, which is run on `planes` planes whenever it is full.
  EXT_INLINED void list(const Line& line, int64_t first, int64_t end, int64_t planes) {
    const SlotShare share(kGathers ? 0 : first, kGathers ? places_.size : end, places_.size);
    if (!kGathers) first = 0, end = places_.size;
    const Integers index = index_of(line);
    const Extent slots = plan_.map.slots;
    const int64_t place_stride = places_.stride, array = line.array;
    while (first < end) {
      if (listed_ == choice_.capacity) run_list(planes);
      int64_t listed = listed_, grid = line.grid + first * place_stride;
      for (const int64_t stop = lesser(end, first + choice_.capacity - listed); first < stop;
           ++first, grid += place_stride) {
        const int64_t slot = load_element<Index>(index.data + first * index.stride);
        if (is_slot(slot, slots.size)) [[likely]] {
          list_[listed] = dst_and_src(grid, array + slot * slots.stride);
          listed += kGathers || share.holds(slot * slots.stride);  // a branch would be a coin toss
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

  void run_list(int64_t planes) {
    const int64_t count = std::exchange(listed_, 0), run = item_.run;
    if (count == 0) return;
    char* const dst = kGathers ? plan_.copy.grid() : plan_.map.array;
    const char* const src = kGathers ? plan_.map.array : plan_.copy.grid();
    if (run > kCacheLine && choice_.loop == LineLoop::kListed) {
      // The hardware prefetches neighbouring slots, such as those of a prompt's tokens.
      const RunOffsets middle = list_[count / 2], before = list_[count / 2 - (count > 1)];
      const bool are_adjacent = middle.dst - before.dst == run && middle.src - before.src == run;
      const bool prefetches = choice_.is_cold && !are_adjacent && run <= kLongestPrefetchedRun;
      return loops<GatherLoops>().copy_lines(dst, src, list_, count, run, prefetches);
    }
    if (choice_.is_cold && choice_.loop != LineLoop::kSwept) {
      for (int64_t i = 0; i < count; ++i) {
        const char* const slot = kGathers ? src + list_[i].src : dst + list_[i].dst;
        __builtin_prefetch(slot);
        __builtin_prefetch(slot + run - 1);
      }
    }
    // The list grows to several planes only while that costs less than the loops that it saves.
    const RunOffsets step = dst_and_src(step_.grid, step_.array);
    int64_t turns = 1;
    for (; turns * count < kLeastSwept && turns * turns * count < planes; ++turns) {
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
  const Line row_step_, step_;  // the second along the item's innermost axis, if it has one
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
  if (lines == 1 && !choice.shares_lines) {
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
  // Planes that lie within a place and within a slot are best copied together.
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
