// Shares out writes to indexed slots, so that their order does not depend on the threads.
#pragma once

#include "plans/gather.h"

namespace ext::cpu {

// A thread that is dealt a fraction of a line's places takes that fraction of its slots instead,
// and goes through all places in order for those that name them. So each slot has one writer, and
// no memory is needed to find duplicates.
class SlotShare {
 public:
  SlotShare(int64_t first, int64_t end, int64_t places)
      : low_(scale(first, places)), span_(scale(end, places) - low_) {}

  // `offset` is the slot's, in bytes.
  bool holds(uint64_t offset) const { return (spread(offset / kGroupBytes) >> 32) - low_ < span_; }

 private:
  // Slots this close go to one thread. Less would share cache lines; more, balance worse.
  static constexpr uint64_t kGroupBytes = 1024;

  static uint64_t scale(int64_t place, int64_t places) {
    if (place == 0 || place == places) return uint64_t{place != 0} << 32;  // spares a division
    return (static_cast<__uint128_t>(place) << 32) / places;
  }

  uint64_t low_, span_;
};

}  // namespace ext::cpu
