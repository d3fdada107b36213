// Prefetches the cache lines that a box of elements lies in.
#pragma once

#include <span>

#include "common/box.h"
#include "cpu/isa.h"

namespace ext::cpu {

inline void prefetch_into_l2(const char* start, int64_t bytes) {
  constexpr int kIntoL2 = 2;
  for (int64_t at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(start + at, 0, kIntoL2);
  __builtin_prefetch(start + bytes - 1, 0, kIntoL2);
  asm volatile("");  // keeps GCC from dropping a call that only prefetches
}

// The memory that a strided box touches. Gaps of up to a cache line are included.
class Footprint {
 public:
  Footprint(std::span<const int64_t> sizes, const int64_t* strides) {
    box_.run = 1;
    for (size_t d = 0; d < sizes.size(); ++d) {
      if (strides[d] != 0) box_.add({sizes[d], strides[d], strides[d]});
    }
    while (box_.rank > 0 && box_.axes[box_.rank - 1].src_stride <= box_.run + kCacheLine) {
      const Axis axis = box_.take_innermost();
      box_.run += (axis.size - 1) * axis.src_stride;
    }
  }

  // Prefetches all the cache lines, in address order. A copy loop that jumps between them would
  // have only one or two misses in flight.
  void prefetch(char* first) const {
    box_.for_each(first, first,
                  [run = box_.run](char*, const char* start) { prefetch_into_l2(start, run); });
  }

 private:
  Box box_;
};

}  // namespace ext::cpu
