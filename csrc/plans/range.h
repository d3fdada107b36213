// The plan and the kernels of range.
#pragma once

#include <cstdint>

#include "plans/queue.h"

namespace ext {

enum class RangeType : int { kInt32, kInt64, kHalf, kBFloat16, kFloat, kDouble };

// Fills a contiguous output. Every element is known to fit `type`.
struct RangePlan {
  void* out;
  int64_t length;
  RangeType type;
  bool integral;  // which pair of fields below holds the sequence
  int64_t integer_start, integer_step;
  double real_start, real_step;
};

namespace cpu {
void range(const RangePlan& plan);
}  // namespace cpu

namespace cuda {
void range(const RangePlan& plan, Queue queue);

// The bounds of a range that are on the device, so that one transfer can bring them all.
struct ScatteredBounds {
  static constexpr int kCount = 3, kSlotBytes = 8;
  const char* addresses[kCount];
  int widths[kCount];  // 0 for a bound that is on the host
};

// Copies each bound to the start of its slot in `packed`.
void pack_bounds(const ScatteredBounds& bounds, char* packed, Queue queue);
}  // namespace cuda

}  // namespace ext
