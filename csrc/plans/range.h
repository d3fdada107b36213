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
  bool integral;  // whether to use the integer start and step, or the floating-point ones
  int64_t integer_start, integer_step;
  double float_start, float_step;
};

namespace cpu {
void range(const RangePlan& plan);
}  // namespace cpu

namespace cuda {
void range(const RangePlan& plan, Queue queue);

// The device addresses of a range's start, end and step. pack_bounds gathers the three into one
// buffer, so that a single transfer brings them to the host.
struct ScatteredBounds {
  static constexpr int kCount = 3, kBoundBytes = 8;
  const char* addresses[kCount];
  int widths[kCount];  // 0 for a bound that is on the host
};

// Copies bound i to `packed + i * kBoundBytes`, and pads it with zeros.
void pack_bounds(const ScatteredBounds& bounds, char* packed, Queue queue);
}  // namespace cuda

}  // namespace ext
