// Divides writes to indexed slots among threads, so that the result is deterministic even if the
// index has duplicates.
#pragma once

#include "plans/gather.h"

namespace ext::cpu {

// The set of slots that one thread owns. A thread whose chunk is a fraction of a line's places owns
// the same fraction of the slots, picked by a hash. It reads the line's entire index in order, and
// writes only to its own slots. So each slot has one writer, with no table of duplicates.
class OwnedSlots {
 public:
  OwnedSlots(int64_t first, int64_t end, int64_t places)
      : low_(scale(first, places)), span_(scale(end, places) - low_) {}

  // Whether this thread owns the slot that starts at byte `offset`.
  bool holds(uint64_t offset) const { return (spread(offset / kGroupBytes) >> 32) - low_ < span_; }

 private:
  // All slots in a group of this many bytes have one owner. With smaller groups, threads would
  // write to the same cache lines; with larger ones, their work would be less even.
  static constexpr uint64_t kGroupBytes = 1024;

  static uint64_t scale(int64_t place, int64_t places) {
    if (place == 0 || place == places) return uint64_t{place != 0} << 32;  // spares a division
    return (static_cast<__uint128_t>(place) << 32) / places;
  }

  uint64_t low_, span_;
};

}  // namespace ext::cpu
