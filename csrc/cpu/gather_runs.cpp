// Every axis of the item counts as planes here, so a line is one run for each place of a row. Lines
// are copied in one of three ways:
//
//   swept    the index becomes a list of offsets, which is run on one plane after another
//   direct   a run of one word is moved as its index is read
//   listed   the same list, filled from line after line and run once, with its slots prefetched
#include "cpu/gather_runs.h"

#include <atomic>
#include <cstring>

#include "cpu/copy/loops.h"
#include "cpu/copy/segments.h"
#include "cpu/gather_share.h"

namespace ext::cpu {
namespace {

// From here on a run hides the segment copy's work for a place.
constexpr int64_t kLongRun = 4096;

// An item with this many runs under a cache line repays a BoxCopy, which has vector loops for them.
constexpr int64_t kLeastRunsForBoxCopy = 16;

// The longest list: it shares L1 with the data.
constexpr int64_t kMostListed = 512;

// A shorter list is repeated up to this length, which hides the loop around it.
constexpr int64_t kLeastSwept = 64;

// Where planes share cache lines, a sweep has this many places, so that their lines stay in L1.
constexpr int64_t kPlacesAcrossPlanes = 64;

// A list with prefetches is run after this many cache lines: about what a core keeps in flight.
constexpr int64_t kPrefetchedLines = 64;

// The hardware prefetcher follows a run once it has seen this much of it.
constexpr int64_t kMostPrefetchedOfRun = 256;

// Slots within this many bytes are likely to be in L2 already.
constexpr int64_t kLeastSpanToPrefetch = 1 << 20;

// What a place costs besides its run, in bytes that could be copied in that time.
constexpr int64_t kPlaceCost = 16;

alignas(kCacheLine) constexpr char kZeros[kLongRun] = {};

// A line's two ends, as offsets from those of the plan.
struct Line {
  int64_t row, grid, array;
};

// The direct loop. Its arguments are values, since a store through char* would reload any field.
template <class Index, int kRun, bool kGathers>
bool move_words(char* grid, int64_t place_stride, char* array, Extent slots, const char* index,
                int64_t index_stride, int64_t count) {
  bool valid = true;
#pragma GCC unroll 4
  for (; count > 0; --count, grid += place_stride, index += index_stride) {
    const int64_t slot = load_element<Index>(index);
    if (is_slot(slot, slots.size)) [[likely]] {
      char* const in_array = array + slot * slots.stride;
      std::memcpy(kGathers ? grid : in_array, kGathers ? in_array : grid, kRun);
    } else if constexpr (kGathers) {
      std::memset(grid, 0, kRun);
      valid = false;
    }
  }
  return valid;
}

using WordLoop = decltype(&move_words<int64_t, 1, true>);

template <class Index, bool kGathers, int kRun = kLaneBytes>
WordLoop find_word_loop(int64_t run) {
  if (run == kRun) return move_words<Index, kRun, kGathers>;
  if constexpr (kRun > 1) return find_word_loop<Index, kGathers, kRun / 2>(run);
  return nullptr;
}

// One thread's copier.
template <class Index, bool kGathers>
class RunCopier {
 public:
  RunCopier(const GatherPlan& plan, const Box& item)
      : plan_(plan),
        item_(item),
        places_(plan.copy.places),
        planes_(item.rank > 0 ? item.axes[item.rank - 1] : Axis{1, 0, 0}),
        move_words_(find_word_loop<Index, kGathers>(item.run)) {
    const Extent slots = plan.map.slots;
    const bool planes_are_nearer = planes_.*kGridSide < places_.stride ||  //
                                   planes_.*kArraySide < slots.stride;
    sweeps_ = planes_.size > 1 && (planes_are_nearer || places_.size <= kMostListed);
    if (sweeps_) {
      capacity_ = planes_are_nearer ? kPlacesAcrossPlanes : kMostListed;
    } else if (slots.size * slots.stride >= kLeastSpanToPrefetch) {
      prefetched_ = lesser(item.run, kMostPrefetchedOfRun);
      capacity_ = kPrefetchedLines / divide_up(prefetched_, kCacheLine);
    }
  }

  // Places are numbered through all lines. Returns false if a gather met a bad index.
  bool copy(int64_t begin, int64_t end) {
    const int64_t places = places_.size;
    int64_t number = begin / places;
    if (const int64_t first = begin - number * places; first > 0) {
      copy_planes(locate(number), 1, first, lesser(places, end - number * places));
      ++number;
    }
    for (const int64_t whole_end = end / places; number < whole_end;) {
      const int64_t left = item_.rank == 0 ? 1 : planes_.size - number % planes_.size;
      const int64_t planes = lesser(left, whole_end - number);
      copy_planes(locate(number), planes, 0, places);
      number += planes;
    }
    if (number * places < end) copy_planes(locate(number), 1, 0, end - number * places);
    run_lists(1);
    return valid_;
  }

 private:
  static constexpr auto kGridSide = kGathers ? &Axis::dst_stride : &Axis::src_stride;
  static constexpr auto kArraySide = kGathers ? &Axis::src_stride : &Axis::dst_stride;

  Line locate(int64_t number) const {
    int64_t grid = 0, array = 0;
    for (int d = item_.rank - 1; d >= 0; --d) {
      const Axis axis = item_.axes[d];
      grid += number % axis.size * axis.*kGridSide;
      array += number % axis.size * axis.*kArraySide;
      number /= axis.size;
    }
    return {number, grid + number * plan_.copy.rows.stride, array + number * plan_.map.row_stride};
  }

  // Copies places [first, end) of `planes` neighbouring lines.
  void copy_planes(Line line, int64_t planes, int64_t first, int64_t end) {
    if (sweeps_) {
      list(line, first, end, planes);
      return run_lists(planes);
    }
    const bool is_direct = move_words_ && (kGathers || end - first == places_.size);
    const Integers index = plan_.map.index.of_row(line.row);
    for (; planes > 0; --planes) {
      if (is_direct) {
        valid_ &= move_words_(plan_.copy.grid() + line.grid + first * places_.stride,
                              places_.stride, plan_.map.array + line.array, plan_.map.slots,
                              index.data + first * index.stride, index.stride, end - first);
      } else {
        list(line, first, end, 1);
      }
      line.grid += planes_.*kGridSide;
      line.array += planes_.*kArraySide;
    }
  }

  // Adds to the lists, and runs them on `planes` planes whenever they are full.
  void list(const Line& line, int64_t first, int64_t end, int64_t planes) {
    const SlotShare share(kGathers ? 0 : first, kGathers ? places_.size : end, places_.size);
    if (!kGathers) first = 0, end = places_.size;
    const Integers index = plan_.map.index.of_row(line.row);
    const Extent slots = plan_.map.slots;
    const int64_t place_stride = places_.stride;
    while (first < end) {
      if (listed_ + dropped_ == capacity_) run_lists(planes);
      const int64_t stop = lesser(end, first + capacity_ - listed_ - dropped_);
      int64_t listed = listed_;
      for (int64_t grid = line.grid + first * place_stride; first < stop;
           ++first, grid += place_stride) {
        const int64_t slot = load_element<Index>(index.data + first * index.stride);
        if (!is_slot(slot, slots.size)) [[unlikely]] {
          if (kGathers) zeros_[dropped_++] = {grid, 0};
        } else if constexpr (kGathers) {
          runs_[listed++] = {grid, line.array + slot * slots.stride};
        } else {
          runs_[listed] = {line.array + slot * slots.stride, grid};
          listed += share.holds(slot * slots.stride);  // no branch, which would be a coin toss
        }
      }
      listed_ = listed;
    }
  }

  void run_lists(int64_t planes) {
    char* const grid = plan_.copy.grid();
    char* const array = plan_.map.array;
    for (int64_t at = 0; at < prefetched_; at += kCacheLine) {
      for (int64_t i = 0; i < listed_; ++i) {
        __builtin_prefetch(array + (kGathers ? runs_[i].src : runs_[i].dst) + at);
      }
    }
    run_list(kGathers ? grid : array, kGathers ? array : grid, runs_, listed_,
             {planes, planes_.dst_stride, planes_.src_stride});
    run_list(grid, kZeros, zeros_, dropped_, {planes, planes_.dst_stride, 0});
    valid_ &= dropped_ == 0;
    listed_ = dropped_ = 0;
  }

  void run_list(char* dst, const char* src, RunOffsets* list, int64_t count, Axis planes) const {
    if (count == 0) return;
    int64_t turns = 1;
    for (; turns * count < kLeastSwept && turns * turns * count < planes.size; ++turns) {
      for (int64_t i = 0; i < count; ++i) {
        list[turns * count + i] = {list[i].dst + turns * planes.dst_stride,
                                   list[i].src + turns * planes.src_stride};
      }
    }
    const Axis runs{count * planes.size, turns * planes.dst_stride, turns * planes.src_stride};
    loops<CopyLoops>().copy_listed(dst, src, runs, list, turns * count, item_.run);
  }

  const GatherPlan& plan_;
  const Box& item_;
  const Extent places_;
  const Axis planes_;  // the item's innermost axis
  const WordLoop move_words_;
  bool sweeps_, valid_ = true;
  int64_t capacity_ = kMostListed, prefetched_ = 0;
  int64_t listed_ = 0, dropped_ = 0;
  RunOffsets runs_[kMostListed], zeros_[kGathers ? kMostListed : 1];
};

template <class Index, bool kGathers>
bool copy_with(const GatherPlan& plan, const Box& item) {
  int64_t places = plan.copy.rows.size * plan.copy.places.size;
  for (int d = 0; d < item.rank; ++d) places *= item.axes[d].size;
  std::atomic<bool> valid = true;
  parallel_ranges(places, item.run + kPlaceCost, [&](int64_t begin, int64_t end) {
    if (!RunCopier<Index, kGathers>(plan, item).copy(begin, end)) valid = false;
  });
  return valid;
}

}  // namespace

bool has_short_runs(const GatherPlan& plan, const Box& item) {
  if (item.run >= kCacheLine) return item.run < kLongRun;
  const Extent places = plan.copy.places;
  int64_t runs_in_place = 1;
  for (int d = 0; d < item.rank; ++d) {
    const Axis axis = item.axes[d];
    const int64_t grid_stride = plan.copy.to_grid ? axis.dst_stride : axis.src_stride;
    if (grid_stride < places.stride) runs_in_place *= axis.size;
  }
  return runs_in_place < kLeastRunsForBoxCopy;
}

bool copy_short_runs(const GatherPlan& plan, const Box& item) {
  const bool gathers = plan.copy.to_grid;
  const auto narrow = gathers ? copy_with<int32_t, true> : copy_with<int32_t, false>;
  const auto wide = gathers ? copy_with<int64_t, true> : copy_with<int64_t, false>;
  return (plan.map.index.first_row.is_int32 ? narrow : wide)(plan, item);
}

}  // namespace ext::cpu
