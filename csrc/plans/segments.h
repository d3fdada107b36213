// The plan of the segment copy, which serves cat, padding, packing and many slots.
//
// One side of the copy is regular: a grid of rows and places, with an item, a box of elements, in
// each place. A map pairs stretches of neighbouring places, the segments, with items elsewhere.
// This is to_padded of a b c d e, with the offsets 0, 2, 2, 5:
//
//     row 0   a b .      two places with partners, and one without
//     row 1   . . .      three without, which get the fill
//     row 2   c d e      three with partners
//
// A family supplies the map, a struct that the CPU and the GPU both call:
//
//     EXT_PORTABLE Segment segment_at(int64_t row, int64_t place, int64_t& hint) const;
//
// It gives what is left of the segment from that place on. `hint` starts at 0, and is the map's to
// keep between calls, to spare a search. Whatever its indices hold, a map gives no address out of
// bounds: they are checked apart from the copy.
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

// One element, repeated to the size of the widest.
struct Fill {
  alignas(16) char bytes[16];
};

struct Segment {
  char* partner;   // the item that pairs with the first place, or null if there is none
  int64_t length;  // at least 1; it may reach past the end of the row
  int64_t stride;  // from one partner to the next
};

// How many there are of something in the grid, and the bytes from one to the next.
struct Extent {
  int64_t size, stride;
};

struct SegmentPlan {
  // From the grid's first item to a partner, or the reverse. The partner's pointer is not used.
  CopyPlan item;
  Extent rows, places;
  // If set, the grid is written: it is then contiguous, and places without a partner get `fill`.
  // If not, the partners are written, and such places are skipped.
  bool to_grid;
  Fill fill;

  char* grid() const { return to_grid ? item.dst : const_cast<char*>(item.src); }
};

// The first of `count` stretches, which follow each other, that ends after `position`; or `count`.
// `end_of(i)` gives an end. A walk in order finds it at `hint` or just after.
template <class EndOf>
EXT_PORTABLE int64_t find_stretch(const EndOf& end_of, int64_t count, int64_t position,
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
