// The rules that choose the loops of a gather or scatter, and their tuning constants.
#include "cpu/gather_strategy.h"

#include <algorithm>
#include <bit>

#include "cpu/copy/segments.h"
#include "cpu/gather_pattern.h"

namespace ext::cpu {
namespace {

// From this many bytes per run, the segment copy's work per place is negligible, and its memcpy is
// the fastest copy.
constexpr int64_t kLongRun = 32 << 10;

// If a place holds this many runs that are shorter than a cache line, the segment copy is faster:
// its BoxCopy has vector loops for them.
constexpr int64_t kLeastRunsForBoxCopy = 32;

// The smallest L1 data cache of current processors.
constexpr int64_t kL1Bytes = 32 << 10;

// Above this many bytes per run, computing an offset costs little beside the copy, so reusing
// offsets across planes gains nothing.
constexpr int64_t kLongestRunForReuse = 1024;

// Where neighbouring planes lie in the same cache lines, only this many places are listed at a
// time, so that their cache lines stay in L1 from one plane to the next. Fewer fit if they compete
// for the same cache sets.
constexpr int64_t kPlacesAcrossPlanes = 32, kConflictingPlaces = 8;

// With fewer planes, reading such cache lines once for each plane costs less than short lists do.
constexpr int64_t kLeastPlanesAcross = 4;

// A copy that touches this much of the array is cold: its data does not fit in the caches.
// Prefetching only slows a smaller copy down.
constexpr int64_t kColdBytes = 3 << 20;

// Writing a run that is shorter than a cache line takes less time than finding which thread owns
// its slot. So one thread scatters a whole line, unless the slots span this many bytes, in which
// case each write stalls on memory and more threads help.
constexpr int64_t kLeastSpanToSplit = 32 << 20;

// The hardware prefetches the planes in time if each spans at most this many bytes of the array.
constexpr int64_t kLongestStreamedPlane = 16 << 10;

// A line's offsets are worth listing only for this many runs, counted over all its planes.
constexpr int64_t kLeastRunsToReuse = 256;

// Whether this many cache lines, `stride` bytes apart, compete for too few sets to stay in L1.
bool has_conflicts(int64_t lines, int64_t stride) {
  return stride != 0 && stride % (kL1Bytes / lines) == 0;
}

// Whether the part of the array that a copy touches is too large for the caches.
bool is_cold(const GatherPlan& plan, const Box& item) {
  const Extent slots = plan.map.slots;
  double touched =
      lesser<double>(slots.size * slots.stride,
                     1.0 * plan.copy.places.size * std::max<int64_t>(item.run, kCacheLine));
  if (plan.map.row_stride != 0) touched *= plan.copy.rows.size;
  for (int d = 0; d < item.rank; ++d) {
    if (item.axes[d].*grid_side(!plan.copy.to_grid) != 0) touched *= item.axes[d].size;
  }
  return touched >= kColdBytes;
}

// How many places to list at a time if neighbouring planes share cache lines, and otherwise 0.
int64_t count_places_across(const GatherPlan& plan, const Axis& planes) {
  const auto count = [](int64_t plane_stride, int64_t place_stride) {
    if (plane_stride == 0 || plane_stride >= place_stride) return kMostListed;
    return has_conflicts(kPlacesAcrossPlanes, place_stride) ? kConflictingPlaces
                                                            : kPlacesAcrossPlanes;
  };
  const bool gathers = plan.copy.to_grid;
  const int64_t places = lesser(count(planes.*grid_side(gathers), plan.copy.places.stride),
                                count(planes.*grid_side(!gathers), plan.map.slots.stride));
  return places < kMostListed && planes.size >= kLeastPlanesAcross ? places : 0;
}

}  // namespace

bool suits_run_loops(const GatherPlan& plan, const Box& item) {
  const int64_t runs = plan.copy.rows.size * count_steps(item) * plan.copy.places.size;
  if (item.run >= kLongRun || is_non_temporal_segment(item.run, runs * item.run)) return false;
  if (item.run >= kCacheLine) return true;
  const bool gathers = plan.copy.to_grid;
  const Extent places = plan.copy.places, slots = plan.map.slots;
  // With a single place, a row is a plain strided copy. Only a pattern can beat that.
  const bool is_one_box = places.size == 1 && (!gathers || item.rank > 1);
  // A few places may each go through the whole array, if they use different cache lines of it.
  const bool has_few_passes = places.size < kPlacesAcrossPlanes && slots.stride >= kCacheLine;
  // Counts the runs that lie close together, within one place and one slot. Those are best copied
  // together, and not plane by plane.
  int64_t runs_together = 1;
  for (int d = 0; d < item.rank; ++d) {
    const Axis axis = item.axes[d];
    const bool in_place = axis.*grid_side(gathers) < places.stride || places.stride == 0;
    const bool in_slot = axis.*grid_side(!gathers) < slots.stride;
    if (is_one_box || (in_place && (in_slot || has_few_passes))) runs_together *= axis.size;
  }
  return runs_together < kLeastRunsForBoxCopy;
}

void fold_short_loops(const GatherPlan& plan, const Box& item, ItemLoops& nest) {
  const int64_t places = plan.copy.places.size;
  const auto size_of = [&](int d) { return d < 0 ? plan.copy.rows.size : item.axes[d].size; };
  const int outermost = places <= kPlacesAcrossPlanes ? -1 : 0;  // the rows, or the first axis
  int longest = item.rank - 1;
  if (item.run <= kCacheLine) {
    int64_t runs = lesser(places, kPlacesAcrossPlanes);
    for (int d = longest; d > outermost && (runs *= size_of(d)) < kLeastRunsToReuse; --d) {
      if (size_of(d - 1) > size_of(longest)) longest = d - 1;
    }
  }
  nest.outer.run = nest.folded.run = item.run;
  for (int d = 0; d < item.rank; ++d) (d <= longest ? nest.outer : nest.folded).add(item.axes[d]);
}

RunChoice choose_line_loop(const GatherPlan& plan, const Box& item, const ItemLoops& nest) {
  const bool gathers = plan.copy.to_grid;
  const int64_t run = item.run, places = plan.copy.places.size;
  const int64_t span = plan.map.slots.size * plan.map.slots.stride;
  RunChoice choice{LineLoop::kListed, kMostListed, is_cold(plan, item),
                   gathers || run >= kCacheLine || span >= kLeastSpanToSplit};
  if (run > kCacheLine && (choice.is_cold || run > kLongestRunForReuse)) return choice;

  const bool is_word = run <= kLaneBytes && std::has_single_bit<uint64_t>(run);
  const bool has_folded = nest.folded.rank > 0;
  if (has_folded) choice.capacity = kRunsPerFoldedPass;
  if (nest.outer.rank > 0) {
    const Axis planes = nest.outer.axes[nest.outer.rank - 1];
    const int64_t across = count_places_across(plan, planes);
    if (across > 0) choice.capacity = across;
    // Reused offsets are not prefetched, which a long plane that is not in cache needs.
    const bool needs_prefetches = is_word && choice.is_cold && places > 2 * kPlacesAhead &&
                                  span > lesser(places * kCacheLine, kLongestStreamedPlane);
    const bool fits = places <= kMostListed || (gathers && run <= 8 && is_word);
    const bool beats_direct =
        planes.size >= kLeastPatternSteps && planes.size * places >= kLeastRunsToReuse;
    if (across > 0 || has_folded || (fits && !needs_prefetches && (beats_direct || !is_word))) {
      choice.loop = LineLoop::kReused;
      return choice;
    }
  }
  if (is_word && !has_folded) choice.loop = LineLoop::kDirect;
  return choice;
}

bool suits_columns(int64_t count, Axis planes, int64_t run) {
  return planes.size >= kLeastPlanesInColumn && count <= kPlacesAcrossPlanes && run < kLaneBytes &&
         !has_conflicts(kMostPlanesInColumn, planes.dst_stride) &&
         !has_conflicts(kMostPlanesInColumn, planes.src_stride);
}

}  // namespace ext::cpu
