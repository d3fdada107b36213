// The plan of the segment copy, on which cat, padding, packing, gathers and scatters are built.
//
// One side of the copy is regular, and is called the grid. It has rows, each row has the same
// number of places, and each place holds an item, which is a strided block of elements. The item on
// the other side that a place is copied from or to is its partner. A segment is a sequence of
// neighbouring places whose partners are evenly spaced, or that have no partners.
//
// This is the grid of to_padded, for the values a b c d e and the offsets 0, 2, 2, 5:
//
//     row 0   a b .      two places with partners, and one without
//     row 1   . . .      three without, which get the fill
//     row 2   c d e      three with partners
//
// Each operator supplies a map, a struct with one method that both the CPU and the GPU call:
//
//     EXT_PORTABLE Segment segment_at(int64_t row, int64_t place, int64_t& hint) const;
//
// It returns the segment that starts at that place. The caller sets `hint` to 0 and then passes it
// from call to call, so that the map can resume its last search. Indices and offsets are validated
// separately from the copy, so a map must never return an address out of bounds, whatever they
// hold.
#pragma once

#include <cstdint>

#include "plans/copy.h"

namespace ext {

// An int32 or int64 vector, such as offsets or an index.
struct Integers {
  const char* data;
  int64_t stride;
  bool is_int32;

  EXT_PORTABLE int64_t operator[](int64_t i) const {
    const char* element = data + i * stride;
    return is_int32 ? load_element<int32_t>(element) : load_element<int64_t>(element);
  }
};

// The fill value, repeated to 16 bytes, the size of the widest dtype.
struct Fill {
  alignas(16) char bytes[16];
};

struct Segment {
  char* partner;   // the item that pairs with the first place, or null if there is none
  int64_t length;  // at least 1; it may reach past the end of the row
  int64_t stride;  // from one partner to the next
};

// One dim of the grid: its size, and its stride in bytes.
struct Extent {
  int64_t size, stride;
};

struct SegmentPlan {
  // The copy of one item, between the grid and a partner. On the grid's side its pointer is the
  // grid's first item. On the other side its pointer is unused, because the map supplies each
  // partner's.
  CopyPlan item;
  Extent rows, places;
  // If true, the grid is the destination: it is then contiguous, and places without a partner get
  // `fill`. If false, the partners are the destination, and places without one are skipped.
  bool to_grid;
  Fill fill;

  char* grid() const { return to_grid ? item.dst : const_cast<char*>(item.src); }
};

// Searches `count` consecutive intervals, of which interval i ends at `end_of(i)`. Returns the
// first that ends after `position`, or `count` if none does, and stores the result in `hint`. It
// tries `hint` and the next interval before a binary search, because callers mostly visit positions
// in order.
template <class EndOf>
EXT_PORTABLE int64_t find_interval(const EndOf& end_of, int64_t count, int64_t position,
                                   int64_t& hint) {
  int64_t low = 0, high = count;
  if (hint < count && end_of(hint) <= position) {
    low = hint + 1;
    if (low < count && position < end_of(low)) return hint = low;
  } else if (hint == 0 || end_of(hint - 1) <= position) {
    return hint;
  }
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (end_of(middle) <= position) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return hint = low;
}

}  // namespace ext
