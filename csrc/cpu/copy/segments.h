// The segment copy on the CPU, which serves cat, padding, packing, gathers and scatters.
//
// One side of the copy is a regular grid of rows and places, with an item in each place. A map
// pairs each stretch of places, a segment, with items on the other side, its partners.
// plans/segments.h has an example. Each thread takes an equal chunk of the places, asks the map for
// the segments in it, and copies or fills them one by one. So threads get equal work, however long
// the segments are.
#pragma once

#include <cstring>
#include <optional>

#include "cpu/copy/box_copy.h"
#include "cpu/copy/non_temporal.h"
#include "cpu/parallel.h"
#include "plans/segments.h"

namespace ext::cpu {

// A non-temporal segment ends with a fence, which costs a short segment more than it gains.
inline bool is_non_temporal_segment(int64_t bytes, int64_t job_bytes) {
  return bytes >= (16 << 10) && suits_non_temporal(bytes, job_bytes);
}

// Repeats a Fill over adjacent elements.
class Filler {
 public:
  Filler(const Fill& fill, int64_t width)
      : fill_(fill),
        width_(width),
        is_one_byte_(std::memcmp(fill.bytes, fill.bytes + 1, sizeof(fill.bytes) - 1) == 0) {}

  void operator()(char* dst, int64_t bytes) const {
    is_one_byte_ ? void(std::memset(dst, fill_.bytes[0], bytes)) : repeat_element(dst, bytes);
  }

 private:
  void repeat_element(char* dst, int64_t bytes) const;

  Fill fill_;
  int64_t width_;
  bool is_one_byte_;
};

// Copies single segments. Any dim of an item that has a larger stride in the grid than the places
// do is looped over outside the places, so that the grid is visited in memory order. Each position
// along those dims is a plane, and a line is the places of one row in one plane.
class SegmentCopier {
 public:
  struct Line {
    int64_t row;
    char* grid;              // its first place
    int64_t partner_offset;  // of its plane, added to the address that a map returns
  };

  explicit SegmentCopier(const SegmentPlan& plan);
  SegmentCopier(const SegmentCopier&) = delete;

  int64_t lines() const { return plan_.rows.size * planes_; }
  int64_t places() const { return plan_.places.size; }
  Line line(int64_t number) const {
    if (planes_ > 1) return line_in_plane(number);
    return {number, plan_.grid() + number * plan_.rows.stride, 0};
  }

  // The bytes that one place holds in one plane.
  int64_t item_bytes() const { return item_bytes_; }
  bool is_one_run() const { return !copy_item_; }

  // Whether `copy` itself splits each item among threads, because the places are too few to divide.
  bool splits_items() const { return splits_items_; }

  // Copies or fills `segment`, which starts at `place` and ends within the line.
  void copy(const Line& line, int64_t place, const Segment& segment) const {
    char* const in_grid = line.grid + place * plan_.places.stride;
    const int64_t bytes = segment.length * item_bytes_;
    if (segment.partner == nullptr) return plan_.to_grid ? fill_(in_grid, bytes) : void();
    char* const partner = segment.partner + line.partner_offset;
    char* const dst = plan_.to_grid ? in_grid : partner;
    const char* const src = plan_.to_grid ? partner : in_grid;
    const bool are_adjacent = segment.length == 1 ||
                              (segment.stride == item_bytes_ && plan_.places.stride == item_bytes_);
    if (is_one_run() && are_adjacent && !splits_items_) return copy_run(dst, src, bytes);
    copy_strided(dst, src, segment);
  }

 private:
  void copy_run(char* dst, const char* src, int64_t bytes) const {
    if (!is_non_temporal_segment(bytes, job_bytes_)) return void(std::memcpy(dst, src, bytes));
    const StoreFence fence;
    loops<CopyLoops>().copy_non_temporal(dst, src, bytes);
  }

  Line line_in_plane(int64_t number) const;
  CopyLayout item_layout() const;
  void copy_strided(char* dst, const char* src, const Segment& segment) const;
  void copy_as_one_box(char* dst, const char* src, Axis steps) const;

  const SegmentPlan& plan_;
  Filler fill_;
  Box plane_axes_;
  int64_t planes_ = 1, item_bytes_, job_bytes_;
  CopyPlan item_;  // without the planes
  std::optional<BoxCopy> copy_item_;
  bool splits_items_;
};

// Calls visit(line, first, last) with the places [first, last) of each line that [begin, end)
// overlaps. `begin` and `end` number the places consecutively through all lines.
template <class Visit>
void for_each_line(int64_t places, int64_t begin, int64_t end, const Visit& visit) {
  if (begin == end) return;  // there may be no places to divide by
  for (int64_t line = begin / places, first = begin % places; begin < end; ++line, first = 0) {
    const int64_t count = lesser(places - first, end - begin);
    visit(line, first, first + count);
    begin += count;
  }
}

// Calls visit(place, segment) for the segments of a row, cut to [begin, end).
template <class Map, class Visit>
void for_each_segment(const Map& map, int64_t row, int64_t begin, int64_t end, int64_t& hint,
                      const Visit& visit) {
  while (begin < end) {
    Segment segment = map.segment_at(row, begin, hint);
    segment.length = lesser(segment.length, end - begin);
    visit(begin, segment);
    begin += segment.length;
  }
}

// Copies places [begin, end), numbered through all lines, on the calling thread.
template <class Map>
void copy_places(const SegmentCopier& copier, const Map& map, int64_t begin, int64_t end) {
  int64_t hint = 0;
  for_each_line(copier.places(), begin, end, [&](int64_t number, int64_t first, int64_t last) {
    const SegmentCopier::Line line = copier.line(number);
    for_each_segment(map, line.row, first, last, hint,
                     [&](int64_t place, const Segment& found) { copier.copy(line, place, found); });
  });
}

// Runs the plan on all threads. If it writes the partners, no two places may have the same partner.
template <class Map>
void copy_segments(const SegmentPlan& plan, const Map& map) {
  const SegmentCopier copier(plan);
  const int64_t places = copier.lines() * copier.places();
  if (copier.splits_items()) return copy_places(copier, map, 0, places);
  parallel_ranges(places, copier.item_bytes(),
                  [&](int64_t begin, int64_t end) { copy_places(copier, map, begin, end); });
}

// Fills a contiguous mask of rows and places with whether each place has a partner.
template <class Map>
void mark_segments(bool* mask, int64_t rows, int64_t places, const Map& map) {
  parallel_ranges(rows * places, 1, [&](int64_t begin, int64_t end) {
    int64_t hint = 0;
    for_each_line(places, begin, end, [&](int64_t row, int64_t first, int64_t last) {
      for_each_segment(map, row, first, last, hint, [&](int64_t place, const Segment& found) {
        std::memset(mask + row * places + place, found.partner != nullptr, found.length);
      });
    });
  });
}

}  // namespace ext::cpu
